#include "net/prober.h"

#include <poll.h>

#include <cerrno>

namespace gradwire::net {
namespace {

constexpr Duration kProbeTime = std::chrono::seconds(1);
// Each side sends this byte first, without waiting for the other (ZeroMQ RFC 37).
constexpr uint8_t kGreetingStart = 0xff;

Reach ReachAfter(int error) {
  if (error == 0) return Reach::kListening;
  return error == ECONNREFUSED ? Reach::kRefused : Reach::kUnknown;
}

// The socket must have the event that `proof` waits for, or an error.
Reach ReachOf(int fd, Prober::Proof proof) {
  if (proof == Prober::Proof::kGreeting) {
    uint8_t first = 0;
    return ::read(fd, &first, 1) == 1 && first == kGreetingStart ? Reach::kListening
                                                                 : Reach::kUnknown;
  }
  int error = 0;
  socklen_t size = sizeof error;
  ::getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size);
  return ReachAfter(error);
}

}  // namespace

void Prober::Start(const SocketAddress& peer, Proof proof, std::function<void(Reach)> done) {
  Descriptor socket(
      ::socket(peer.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), peer.get(), peer.size) != 0 && errno != EINPROGRESS) {
    return Answer(ReachAfter(errno), std::move(done));
  }
  poller_.Watch(socket.get(), token_,
                (proof == Proof::kGreeting ? EPOLLIN : EPOLLOUT) | EPOLLONESHOT);
  probes_.push_back({std::move(socket), proof, Reach::kUnknown, SystemClock().Now() + kProbeTime,
                     std::move(done)});
}

void Prober::Answer(Reach reach, std::function<void(Reach)> done) {
  probes_.push_back({Descriptor(), Proof::kConnection, reach, Time::min(), std::move(done)});
  answered_ = true;
}

void Prober::Poll() {
  answered_ = false;
  std::list<Probe> ended;
  const Time now = SystemClock().Now();
  for (auto next = probes_.begin(); next != probes_.end();) {
    const auto probe = next++;
    pollfd state{.fd = probe->socket.get(), .events = POLLOUT};
    if (probe->proof == Proof::kGreeting) state.events = POLLIN;
    if (probe->socket.valid() && ::poll(&state, 1, 0) > 0) {
      probe->reach = ReachOf(state.fd, probe->proof);
    } else if (now < probe->deadline) {
      continue;
    }
    ended.splice(ended.end(), probes_, probe);
  }
  for (const Probe& probe : ended) probe.done(probe.reach);
}

}  // namespace gradwire::net
