#pragma once

#include <chrono>

#include "gradwire/config.h"

namespace gradwire {

using Time = std::chrono::steady_clock::time_point;
inline constexpr Time kNever = Time::max();

// `now + wait`, without overflow.
inline Time Later(Time now, Duration wait) { return wait >= kNever - now ? kNever : now + wait; }

class Clock {
 public:
  virtual ~Clock() = default;
  virtual Time Now() const = 0;
  // Time since 1970, for comparing the logs of different hosts. No decision depends on it.
  virtual Duration Wall() const = 0;
};

class SystemClock final : public Clock {
 public:
  Time Now() const override { return std::chrono::steady_clock::now(); }
  Duration Wall() const override { return std::chrono::system_clock::now().time_since_epoch(); }
};

}  // namespace gradwire
