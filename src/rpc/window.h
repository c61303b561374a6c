#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/limits.h"

namespace gradwire::rpc {

// How many bytes may be in flight to one peer. That is twice what the link holds, which is its rate
// times its shortest round trip, plus enough to keep both ends busy. More would only queue up ahead
// of the next small request.
class Window {
 public:
  static constexpr uint64_t kLeastBytes = 3 * limits::kChunkBytes;
  static constexpr uint64_t kMostBytes = 64 * limits::kMiB;
  // A receiver acknowledges this much at once. For less it waits until it has something to say.
  static constexpr uint64_t kPromptBytes = limits::kChunkBytes / 2;

  bool open() const { return in_flight() < size_; }
  uint64_t size() const { return size_; }
  uint64_t in_flight() const { return sent_ - acknowledged_; }

  void Sent(uint64_t bytes, Time now);
  // No more than are in flight.
  void Acknowledged(uint64_t bytes, Time now);

 private:
  // One message at a time is timed.
  struct Sample {
    Time began;
    uint64_t from;  // What had been acknowledged then.
    uint64_t to;
  };

  uint64_t size_ = kLeastBytes;
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
  std::optional<Sample> sample_;
  Duration shortest_ = Duration::max();
  Time shortest_at_;
};

}  // namespace gradwire::rpc
