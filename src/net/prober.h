#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "base/clock.h"
#include "base/descriptor.h"
#include "net/host.h"
#include "net/poller.h"
#include "net/transport.h"

namespace gradwire::net {

// Tries plain TCP connections. ZeroMQ's monitor cannot tell a refusal, which means death, from a
// network that is down, which does not.
class Prober {
 public:
  // Makes `poller` report `token` when a probe may have ended.
  Prober(Poller& poller, uint64_t token) : poller_(poller), token_(token) {}

  // What makes a peer count as listening.
  enum class Proof : uint8_t {
    kConnection,
    kGreeting,  // It sends ZeroMQ's greeting, which a proxy with nothing behind it does not.
  };

  void Start(const SocketAddress& peer, Proof proof, std::function<void(Reach)> done);
  // Adds a probe whose answer is already known. The next Poll completes it.
  void Answer(Reach reach, std::function<void(Reach)> done);
  // Completes the probes that have ended or run out of time.
  void Poll();
  bool empty() const { return probes_.empty(); }
  bool busy() const { return answered_; }
  void Clear() { probes_.clear(); }

 private:
  struct Probe {
    Descriptor socket;  // Not valid if the answer was known from the start.
    Proof proof;
    Reach reach;
    Time deadline;
    std::function<void(Reach)> done;
  };

  Poller& poller_;
  uint64_t token_;
  bool answered_ = false;  // Whether Answer has added a probe since the last Poll.
  std::list<Probe> probes_;
};

}  // namespace gradwire::net
