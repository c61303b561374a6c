// The one mechanism behind every timer and deadline of a loop.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "base/clock.h"
#include "base/recycler.h"

namespace gradwire::rpc {

class Alarms;

// Something that is due at a time. It lives inside its owner, which must disarm it in time.
class Alarm {
 public:
  Alarm() = default;
  // Only an alarm that is not armed may be moved.
  Alarm(Alarm&& /*other*/) noexcept {}
  virtual ~Alarm() = default;

  bool armed() const { return place_ != Place::kNowhere; }
  Time when() const { return key_.first; }

 private:
  friend class Alarms;
  enum class Place : uint8_t { kNowhere, kNear, kFar };

  // The alarm is no longer armed when this runs.
  virtual void OnDue() = 0;

  std::pair<Time, uint64_t> key_;  // When it is due, and its number in the order of arming.
  Place place_ = Place::kNowhere;
  Alarm* previous_ = nullptr;  // These two link the far alarms.
  Alarm* next_ = nullptr;
};

// Runs alarms in the order of their times, and of their arming among equal times. Nearly every
// deadline is disarmed long before it is due, so alarms are sorted only in their last second.
class Alarms {
 public:
  // `alarm` must not be armed. With kNever it stays so.
  void Arm(Alarm& alarm, Time when) {
    alarm.key_ = {when, ++last_number_};
    if (when == kNever) return;
    if (when < horizon_) return AddNear(alarm);
    alarm.place_ = Alarm::Place::kFar;
    alarm.previous_ = nullptr;
    alarm.next_ = std::exchange(far_, &alarm);
    if (alarm.next_ != nullptr) alarm.next_->previous_ = &alarm;
    far_bound_ = std::min(far_bound_, when);
  }
  void Disarm(Alarm& alarm) {
    const Alarm::Place place = std::exchange(alarm.place_, Alarm::Place::kNowhere);
    if (place == Alarm::Place::kNear) near_.erase(alarm.key_);
    if (place != Alarm::Place::kFar) return;
    (alarm.previous_ != nullptr ? alarm.previous_->next_ : far_) = alarm.next_;
    if (alarm.next_ != nullptr) alarm.next_->previous_ = alarm.previous_;
  }

  // No alarm is due before this time.
  Time next() const {
    return near_.empty() ? far_bound_ : std::min(far_bound_, near_.begin()->first.first);
  }
  void RunDue(Time now);

 private:
  void AddNear(Alarm& alarm);
  void MoveHorizon(Time now);

  Time horizon_ = Time::min();  // The near alarms are those that are due before this time.
  PooledMap<std::pair<Time, uint64_t>, Alarm*> near_;
  Alarm* far_ = nullptr;     // The first of the other alarms, which are in no order.
  Time far_bound_ = kNever;  // No far alarm is due earlier.
  uint64_t last_number_ = 0;
};

}  // namespace gradwire::rpc
