#include "cluster/meeting_client.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::cluster {

fb::ConclusionT ConclusionOf(const Status& status) {
  return {.code = static_cast<uint8_t>(status.code()), .error = std::string(status.message())};
}

Status FailureIn(const fb::ConclusionT& conclusion) {
  return wire::UnpackStatus(conclusion.code, conclusion.error);
}

Canceller MeetingClient::Meet(fb::ArrivalT arrival, std::optional<Duration> timeout, Met met) {
  arrival.step = stats_.step.value();
  arrival.turns = stats_.turns.value();
  arrival.limited = timeout.has_value();
  arrival.overwrote = overwrote_;
  arrival.trained = trained_;
  Counts* counts = nullptr;
  if (repeating() && counts_.size() < 2 * limits::kRepeatableMeetings) {
    counts = &counts_[{arrival.name, arrival.roles, arrival.group, arrival.subject}];
    arrival.repeat = counts->all++;
    const int from_site = counts->by_site[arrival.site]++;
    if (!from_saved_state_) arrival.site_repeat = from_site;
  }
  const bool saves = arrival.purpose == fb::Purpose::Save;
  const bool joint =
      arrival.purpose == fb::Purpose::Align || arrival.purpose == fb::Purpose::Restore;
  return ask_(
      {rpc::Method::Collective, wire::Pack(arrival), saves ? "save" : "barrier",
       saves ? arrival.subject : arrival.name, timeout.value_or(Duration::max())},
      [this, counts, site = arrival.site, joint,
       met = std::move(met)](const Result<Buffer>& answer) {
        auto gathered = answer.ok() ? wire::Unpack<fb::GatheredT>(answer->text()) : answer.status();
        const bool passed = gathered.ok() && !(gathered->conclusion && gathered->conclusion->again);
        if (passed) {
          OnPassed(*gathered, joint);
        } else if (counts != nullptr) {
          --counts->all;
          --counts->by_site[site];
        }
        met(std::move(gathered));
      });
}

void MeetingClient::OnPassed(const fb::GatheredT& gathered, bool joint) {
  overwrote_ = false;
  if (!gathered.opening) opening_ = false;
  if (!gathered.repeated || gathered.number >= prologue_.overwritten_until)
    prologue_.overwritten_until = 0;
  if (!gathered.repeated && (joint || from_saved_state_)) resumed_turns_.reset();
}

}  // namespace gradwire::cluster
