#include "rpc/window.h"

#include <algorithm>

namespace gradwire::rpc {
namespace {

// A route may change, so after this long the shortest round trip is measured afresh.
constexpr Duration kShortestLasts = std::chrono::seconds(10);

}  // namespace

void Window::Sent(uint64_t bytes, Time now) {
  // Measure afresh only while little is in flight, or time in our own queue would count.
  if (in_flight() < kPromptBytes && now - shortest_at_ > kShortestLasts)
    shortest_ = Duration::max();
  sent_ += bytes;
  if (!sample_ && in_flight() >= kPromptBytes) sample_ = {now, acknowledged_, sent_};
}

void Window::Acknowledged(uint64_t bytes, Time now) {
  acknowledged_ += bytes;
  if (!sample_ || acknowledged_ < sample_->to) return;
  const Duration took = std::max(now - sample_->began, Duration(1));
  if (took <= shortest_) {
    shortest_ = took;
    shortest_at_ = now;
  }
  const double held = static_cast<double>(acknowledged_ - sample_->from) *
                      static_cast<double>(shortest_.count()) / static_cast<double>(took.count());
  const uint64_t wanted = std::min(kLeastBytes + 2 * static_cast<uint64_t>(held), kMostBytes);
  // A sender that had little to send has learnt nothing about the link.
  const bool was_full = 2 * (sample_->to - sample_->from) >= size_;
  if (was_full || wanted > size_) size_ = wanted;
  sample_.reset();
}

}  // namespace gradwire::rpc
