#include "cluster/attendance.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::cluster {

Canceller Attendance::Meet(fb::ArrivalT arrival, std::optional<Duration> timeout, Met met) {
  arrival.step = stats_.step.value();
  arrival.turns = stats_.turns.value();
  arrival.limited = timeout.has_value();
  int* count = nullptr;
  if (repeating() && counts_.size() < 2 * limits::kRepeatableMeetings) {
    count = &counts_[{arrival.name, arrival.roles, arrival.group, arrival.subject}];
    arrival.repeat = (*count)++;
  }
  const bool saves = arrival.purpose == fb::Purpose::Save;
  // Every worker comes to these, so one that passes them with the others has caught up.
  const bool joint =
      arrival.purpose == fb::Purpose::Align || arrival.purpose == fb::Purpose::Restore;
  return ask_(
      {rpc::Method::Collective, wire::Pack(arrival), saves ? "save" : "barrier",
       saves ? arrival.subject : arrival.name, timeout.value_or(Duration::max())},
      [this, count, joint, met = std::move(met)](const Result<Buffer>& answer) {
        auto gathered = answer.ok() ? wire::Unpack<fb::GatheredT>(answer->text()) : answer.status();
        const bool passed = gathered.ok() && !(gathered->conclusion && gathered->conclusion->again);
        if (passed && !gathered->opening) opening_ = false;
        if (passed && joint && !gathered->repeated) resumed_turns_.reset();
        if (!passed && count != nullptr) --*count;
        met(std::move(gathered));
      });
}

}  // namespace gradwire::cluster
