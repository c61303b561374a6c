#include "net/tcp/direct_link.h"

#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <numeric>

namespace gradwire::net {
namespace {

// The receiver is not asked where a smaller frame goes.
constexpr size_t kPlacedBytes = 8 * limits::kKiB;

bool WithinLimits(std::span<const uint32_t> sizes) {
  return !sizes.empty() && sizes.size() <= Link::kFrames &&
         std::ranges::max(sizes) <= limits::kFrameBytes &&
         std::accumulate(sizes.begin(), sizes.end(), uint64_t{0}) <= Link::kMessageBytes;
}

bool MayTryAgain() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

void DirectLink::Open(Poller& poller, uint64_t token) {
  poller_ = &poller;
  token_ = token;
  const int on = 1;
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  // These keep an idle link in a firewall's table, as on the ZeroMQ connection.
  const int idle_seconds = 60;
  ::setsockopt(socket_.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on);
  ::setsockopt(socket_.get(), IPPROTO_TCP, TCP_KEEPIDLE, &idle_seconds, sizeof idle_seconds);
  poller.Watch(socket_.get(), token);
}

void DirectLink::Close() {
  if (poller_ != nullptr) std::exchange(poller_, nullptr)->Forget(socket_.get());
  // Closing the socket would not be enough, since a forked child may hold it too.
  ::shutdown(socket_.get(), SHUT_RDWR);
  unsent_.clear();
  frames_.clear();
}

void DirectLink::Send(const Frames& frames) {
  Buffer prefix = Buffer::Allocate(sizeof(uint32_t) * (1 + frames.size()));
  const std::span<uint32_t> words = prefix.as<uint32_t>();
  words[0] = frames.size();
  for (size_t i = 0; i < frames.size(); ++i)
    words[1 + i] = std::min<size_t>(frames[i].size(), UINT32_MAX);
  if (!WithinLimits(words.subspan(1))) {
    ::shutdown(socket_.get(), SHUT_RDWR);
    return;
  }
  unsent_.push_back(std::move(prefix));
  for (const Buffer& frame : frames) {
    if (!frame.empty()) unsent_.push_back(frame);
  }
  if (!awaits_room_) Flush();
}

void DirectLink::Flush() {
  for (bool full = false; !unsent_.empty() && !full;) {
    std::array<iovec, 64> parts;
    msghdr message{.msg_iov = parts.data(), .msg_iovlen = std::min(parts.size(), unsent_.size())};
    size_t offered = 0;
    for (size_t i = 0; i < message.msg_iovlen; ++i) {
      parts[i] = {unsent_[i].data(), unsent_[i].size()};
      offered += unsent_[i].size();
    }
    const ssize_t sent = ::sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (sent < 0 && !MayTryAgain()) {
      // Reading finds the end, after whatever the peer had sent.
      ::shutdown(socket_.get(), SHUT_RDWR);
      unsent_.clear();
    }
    size_t left = std::max<ssize_t>(sent, 0);
    full = left < offered;
    for (; left > 0 && left >= unsent_.front().size(); unsent_.pop_front())
      left -= unsent_.front().size();
    if (left > 0) unsent_.front() = unsent_.front().Slice(left, SIZE_MAX);
  }
  if (awaits_room_ == !unsent_.empty()) return;
  awaits_room_ = !awaits_room_;
  poller_->Change(socket_.get(), token_, awaits_room_ ? EPOLLIN | EPOLLOUT : EPOLLIN);
}

void DirectLink::Reclaim(Bytes memory) {
  for (Buffer& frame : unsent_) {
    if (Overlap(frame.bytes(), memory)) Own(frame);
  }
  for (Buffer& frame : frames_) {
    if (Overlap(frame.bytes(), memory)) Own(frame);
  }
}

void DirectLink::OnEvent(uint32_t events) {
  if ((events & EPOLLOUT) != 0) Flush();
  readable_ |= (events & ~uint32_t{EPOLLOUT}) != 0;
}

Link::Progress DirectLink::Poll(ConnectionId connection, Receiver& receiver) {
  has_leftovers_ = false;
  const auto pause = [this] { return ended_ ? Progress::kEnded : Progress::kIdle; };
  while (sizes_.empty()) {
    if (!TakeSizes()) return Progress::kMalformed;
    if (sizes_.empty() && !Read({})) return pause();
  }
  while (missing_ > 0 || frames_.size() < sizes_.size()) {
    if (missing_ == 0) {
      missing_ = sizes_[frames_.size()];
      const auto place = missing_ >= kPlacedBytes ? receiver.Place(connection, frames_, missing_)
                                                  : std::span<std::byte>();
      frames_.push_back(place.size() == missing_ ? Lend(place) : Buffer::Allocate(missing_));
    }
    if (!FillFrame()) return pause();
  }
  sizes_.clear();
  has_leftovers_ = !ahead().empty();
  delivered_.swap(frames_);
  receiver.OnMessage(connection, delivered_);
  delivered_.clear();
  return Progress::kDelivered;
}

bool DirectLink::TryRead() {
  if (HasWork() || !sizes_.empty()) return HasWork();
  readable_ = true;
  has_leftovers_ = Read({}).has_value();
  readable_ |= ended_;
  return HasWork();
}

bool DirectLink::TakeSizes() {
  uint32_t count = 0;
  if (ahead().size() < sizeof count) return true;
  std::memcpy(&count, ahead().data(), sizeof count);
  if (count == 0 || count > kFrames) return false;
  const size_t bytes = sizeof count * (1 + count);
  if (ahead().size() < bytes) return true;
  sizes_.resize(count);
  std::memcpy(sizes_.data(), ahead().data() + sizeof count, bytes - sizeof count);
  ahead_begin_ += bytes;
  return WithinLimits(sizes_);
}

bool DirectLink::FillFrame() {
  const std::span<std::byte> frame = frames_.back().bytes();
  const Bytes known = ahead().first(std::min(missing_, ahead().size()));
  std::ranges::copy(known, frame.last(missing_).begin());
  ahead_begin_ += known.size();
  missing_ -= known.size();
  if (missing_ > 0) missing_ -= Read(frame.last(missing_)).value_or(0);
  return missing_ == 0;
}

std::optional<size_t> DirectLink::Read(std::span<std::byte> place) {
  if (!readable_) return {};
  std::memmove(ahead_.data(), ahead().data(), ahead().size());
  ahead_end_ -= std::exchange(ahead_begin_, 0);
  std::array<iovec, 2> parts = {
      {{place.data(), place.size()}, {ahead_.data() + ahead_end_, kAheadBytes - ahead_end_}}};
  msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  const ssize_t received = ::recvmsg(socket_.get(), &message, 0);
  ended_ |= received == 0 || (received < 0 && !MayTryAgain());
  // After a short read the socket is empty, and the poller reports whatever comes next.
  readable_ = received == static_cast<ssize_t>(place.size() + parts[1].iov_len);
  if (received <= 0) return {};
  const size_t placed = std::min<size_t>(received, place.size());
  ahead_end_ += received - placed;
  return placed;
}

// A peer that is only slow to read still answers the kernel's probes, which resets their count.
std::optional<int> DirectLink::FailedAttempts() const {
  int unacknowledged = 0;
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::ioctl(socket_.get(), SIOCOUTQ, &unacknowledged) != 0 || unacknowledged == 0 ||
      ::getsockopt(socket_.get(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) {
    return {};
  }
  return std::max(info.tcpi_retransmits, info.tcpi_probes);
}

}  // namespace gradwire::net
