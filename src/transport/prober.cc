#include "transport/prober.h"

#include <poll.h>

#include <cerrno>

#include "transport/host.h"

namespace gradwire::transport {
namespace {

constexpr Duration kProbeTime = std::chrono::seconds(1);

Reach ReachAfter(int error) {
  if (error == 0) return Reach::kListening;
  return error == ECONNREFUSED ? Reach::kRefused : Reach::kUnknown;
}

}  // namespace

void Prober::Start(const Address& address, std::function<void(Reach)> done) {
  const auto peer = Resolve(address);
  if (!peer.ok()) return Answer(Reach::kUnknown, std::move(done));
  Descriptor socket(
      ::socket(peer->storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), peer->get(), peer->size) != 0 && errno != EINPROGRESS) {
    return Answer(ReachAfter(errno), std::move(done));
  }
  poller_.Watch(socket.get(), token_, EPOLLOUT | EPOLLONESHOT);
  probes_.push_back(
      {std::move(socket), Reach::kUnknown, SystemClock().Now() + kProbeTime, std::move(done)});
}

void Prober::Answer(Reach reach, std::function<void(Reach)> done) {
  probes_.push_back({Descriptor(), reach, Time::min(), std::move(done)});
  answered_ = true;
}

void Prober::Poll() {
  answered_ = false;
  std::list<Probe> ended;
  const Time now = SystemClock().Now();
  for (auto next = probes_.begin(); next != probes_.end();) {
    const auto probe = next++;
    pollfd state{.fd = probe->socket.get(), .events = POLLOUT};
    if (probe->socket.valid() && ::poll(&state, 1, 0) > 0) {
      int error = 0;
      socklen_t size = sizeof error;
      ::getsockopt(state.fd, SOL_SOCKET, SO_ERROR, &error, &size);
      probe->reach = ReachAfter(error);
    } else if (now < probe->deadline) {
      continue;
    }
    ended.splice(ended.end(), probes_, probe);
  }
  for (const Probe& probe : ended) probe.done(probe.reach);
}

}  // namespace gradwire::transport
