#include "rpc/alarm.h"

namespace gradwire::rpc {

void Alarms::AddNear(Alarm& alarm) {
  alarm.place_ = Alarm::Place::kNear;
  near_.emplace(alarm.key_, &alarm);
}

void Alarms::RunDue(Time now) {
  while (next() <= now) {
    if (far_bound_ <= now) {
      MoveHorizon(now);
    } else {
      Alarm& alarm = *near_.begin()->second;
      Disarm(alarm);
      alarm.OnDue();
    }
  }
}

void Alarms::MoveHorizon(Time now) {
  horizon_ = now + std::chrono::seconds(1);
  far_bound_ = kNever;
  for (Alarm* next = far_; next != nullptr;) {
    Alarm& alarm = *std::exchange(next, next->next_);
    if (alarm.when() < horizon_) {
      Disarm(alarm);
      AddNear(alarm);
    } else {
      far_bound_ = std::min(far_bound_, alarm.when());
    }
  }
}

}  // namespace gradwire::rpc
