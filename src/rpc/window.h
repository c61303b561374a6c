#pragma once

#include <cstdint>
#include <optional>

#include "base/clock.h"
#include "base/limits.h"

namespace gradwire::rpc {

// Decides how many bytes may be in flight to one peer: twice what the link holds (its rate times
// its shortest round trip), plus enough to keep both ends busy. More would only queue up ahead of
// the next small request.
class Window {
 public:
  static constexpr uint64_t kLeastBytes = 3 * limits::kChunkBytes;
  static constexpr uint64_t kMostBytes = 64 * limits::kMiB;
  // A receiver acknowledges this many bytes promptly, and fewer only with its next message.
  static constexpr uint64_t kPromptBytes = limits::kChunkBytes / 2;

  bool open() const { return in_flight() < size_; }
  uint64_t size() const { return size_; }
  uint64_t in_flight() const { return sent_ - acknowledged_; }

  void Sent(uint64_t bytes, Time now);
  // `bytes` must not exceed in_flight().
  void Acknowledged(uint64_t bytes, Time now);

 private:
  // The round trip of one message. Only one is timed at a time.
  struct Sample {
    Time began;
    uint64_t from;  // acknowledged_ when the message was sent.
    uint64_t to;    // sent_ just after the message was sent.
  };

  uint64_t size_ = kLeastBytes;
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;  // A running total, like sent_, and never more than it.
  std::optional<Sample> sample_;
  Duration shortest_ = Duration::max();  // The shortest round trip, seen at shortest_at_.
  Time shortest_at_;
};

}  // namespace gradwire::rpc
