#include "net/poller.h"

#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <utility>

#include "base/text.h"

namespace gradwire::net {
namespace {

constexpr uint64_t kWakeToken = 0;

// Waking a core that has gone idle can cost more than a round trip. So while messages follow each
// other this closely, a wait polls, and yields the core to any thread that has work for it.
constexpr Duration kSpin = std::chrono::milliseconds(1);
// A yield that loses the core for long shows that other threads need it, and that sleeping is the
// faster way to get it back. The poller then does not spin for this long.
constexpr Duration kCrowded = std::chrono::milliseconds(5);
// A spin checks shared memory this often between two yields. That takes a microsecond or two, which
// is about as long as a peer on another core takes to answer.
constexpr int kLooksAtMemory = 64;
// Without shared memory, it tries the likely source this often. With neither it yields at once,
// since ZeroMQ's threads may need the core.
constexpr int kTriesOfLikely = 3;

void RelaxCpu() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

}  // namespace

Result<std::shared_ptr<Poller>> Poller::Create() {
  Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  Descriptor wake(::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!epoll.valid() || !wake.valid()) {
    return Fail(Code::kResourceExhausted, "cannot make an event loop: ", ErrnoText());
  }
  return std::make_shared<Poller>(std::move(epoll), std::move(wake));
}

Poller::Poller(Descriptor epoll, Descriptor wake)
    : epoll_(std::move(epoll)), wake_(std::move(wake)) {
  Watch(wake_.get(), kWakeToken);
}

void Poller::Watch(int fd, uint64_t token, uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, fd, &event);
}

void Poller::Change(int fd, uint64_t token, uint32_t events) {
  epoll_event event{.events = events, .data = {.u64 = token}};
  ::epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, fd, &event);
}

void Poller::Forget(int fd) { ::epoll_ctl(epoll_.get(), EPOLL_CTL_DEL, fd, nullptr); }

void Poller::Wait(Duration timeout) {
  const Time began = SystemClock().Now();
  if (!spinning_pays_ || !Spin(began, std::min(timeout, kSpin))) {
    const bool found = Sleep(timeout);
    if (timeout > Duration::zero()) {
      const Time now = SystemClock().Now();
      spinning_pays_ = found && now - began < kSpin && now > crowded_until_;
    }
  }
  if (woken_) woken_ = false;
}

bool Poller::MemoryHasWork() const { return std::ranges::any_of(memory_, &Memory::HasWork); }

bool Poller::Spin(Time began, Duration length) {
  const int looks = memory_.empty() ? 0 : kLooksAtMemory;
  const int tries = memory_.empty() && likely_ != nullptr ? kTriesOfLikely : 0;
  for (Time now = began; now - began < length;) {
    for (int look = 0; look < looks; ++look, RelaxCpu()) {
      if (MemoryHasWork()) return true;
    }
    if (woken_) return true;
    ::sched_yield();
    const Time before = std::exchange(now, SystemClock().Now());
    if (now - before > kSpin) {
      spinning_pays_ = false;
      crowded_until_ = now + kCrowded;
    }
    for (int tried = 0; tried < tries; ++tried) {
      if (likely_->TryRead()) return true;
    }
    if (PollDescriptors({})) return true;
  }
  return false;
}

void Poller::YieldIfSpinning() const {
  if (spinning_pays_.load(std::memory_order_relaxed)) ::sched_yield();
}

bool Poller::Sleep(Duration timeout) {
  sleeping_ = true;
  for (Memory* memory : memory_) memory->SetSleeping(true);
  const bool found = woken_ || MemoryHasWork() || PollDescriptors(timeout);
  for (Memory* memory : memory_) memory->SetSleeping(false);
  sleeping_ = false;
  return found;
}

void Poller::Wake() {
  if (!woken_.exchange(true) && sleeping_) ::eventfd_write(wake_.get(), 1);
}

void Poller::EndTurn() {
  event_count_ = 0;
  if (++turns_since_poll_ > 16) PollDescriptors({});
}

bool Poller::PollDescriptors(Duration timeout) {
  const auto milliseconds = std::chrono::ceil<std::chrono::milliseconds>(timeout).count();
  turns_since_poll_ = 0;
  event_count_ =
      std::max(::epoll_wait(epoll_.get(), events_.data(), static_cast<int>(events_.size()),
                            static_cast<int>(milliseconds)),
               0);
  for (const epoll_event& event : events()) {
    eventfd_t ignored = 0;
    if (event.data.u64 == kWakeToken) ::eventfd_read(wake_.get(), &ignored);
  }
  return event_count_ > 0;
}

}  // namespace gradwire::net
