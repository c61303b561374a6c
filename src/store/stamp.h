// When a row was last written, in one number that sorts by time.
#pragma once

#include <algorithm>
#include <cstdint>

namespace gradwire::store {

// A stamp is a step in its high bits, and in its low bits a tick that orders the writes of that
// step. Ticks that overflow carry into the step. That keeps the order, and an idle row then lasts
// one step longer for every 2^24 writes that its partition takes in one step.
inline constexpr int kTickBits = 24;
// Later steps count as this one, which leaves room for ticks after it.
inline constexpr uint64_t kLastStampedStep = (UINT64_MAX >> kTickBits) / 2;

constexpr uint64_t StepOfStamp(uint64_t stamp) { return stamp >> kTickBits; }
constexpr uint32_t TickOfStamp(uint64_t stamp) { return stamp & ((1U << kTickBits) - 1); }
constexpr uint64_t StampOf(uint64_t step, uint32_t tick = 0) {
  return (std::min(step, kLastStampedStep) << kTickBits) + tick;
}

// Returns the stamp of a write at `step` that follows the write stamped `last`. The result is later
// than `last` even if the writer is at an earlier step.
constexpr uint64_t StampAfter(uint64_t last, uint64_t step) {
  return last == UINT64_MAX ? last : std::max(last + 1, StampOf(step));
}

}  // namespace gradwire::store
