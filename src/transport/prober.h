#pragma once

#include <cstdint>
#include <functional>
#include <list>

#include "base/clock.h"
#include "base/descriptor.h"
#include "transport/transport.h"

namespace gradwire::transport {

// Tries plain TCP connections. ZeroMQ's monitor cannot tell a refusal, which means death, from a
// network that is down, which does not.
class Prober {
 public:
  // Makes `epoll` report `token` when a probe may have ended.
  Prober(int epoll, uint64_t token) : epoll_(epoll), token_(token) {}

  void Start(const Address& address, std::function<void(Reach)> done);
  // For a probe whose answer is already known.
  void Answer(Reach reach, std::function<void(Reach)> done);
  // Completes the probes that have ended or run out of time.
  void Poll();
  bool empty() const { return probes_.empty(); }
  bool busy() const { return answered_; }
  void Clear() { probes_.clear(); }

 private:
  struct Probe {
    Descriptor socket;  // Not valid once `reach` is known.
    Reach reach;
    Time deadline;
    std::function<void(Reach)> done;
  };

  int epoll_;
  uint64_t token_;
  bool answered_ = false;
  std::list<Probe> probes_;
};

}  // namespace gradwire::transport
