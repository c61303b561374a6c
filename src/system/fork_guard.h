#pragma once

#include <cstdint>
#include <tuple>
#include <utility>

#include "gradwire/status.h"
#include "net/host.h"

namespace gradwire::internal {

// Tells a node that it is only a copy, in the child of a fork. Such a copy has no threads, and its
// locks may be held for ever, so it must touch neither them nor a socket.
//
// The child also drops its copies of the sockets by which peers judge the node alive. Otherwise a
// dead parent would go on accepting connections, and its restart would find the port taken.
class ForkGuard {
 public:
  ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;
  ~ForkGuard();

  // This needs no lock: the flag changes only in a child, while the child has one thread.
  bool in_child() const { return in_child_; }
  static Status Refusal();

  // A child drops the TCP sockets with this local port: a listener, and what it has accepted.
  void DropInChild(uint16_t port);
  // A child drops the connections to `peer`.
  void DropInChild(const net::SocketAddress& peer);

 private:
  static void AfterForkInChild();

  bool in_child_ = false;
};

// Keeps `owner` for ever, since its destructor would join threads that a child does not have.
template <typename Owner>
void LeakInChild(Owner owner) {
  std::ignore = new Owner(std::move(owner));
}

}  // namespace gradwire::internal
