#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <string>

#include "net/host.h"
#include "net/poller.h"

namespace gradwire::net {

// Looks up names for one transport, on other threads, so that a slow name server never holds up the
// loop. If a name gets no prompt answer, the resolver uses the last address that the name had.
class Resolver {
 public:
  using Found = std::function<void(const Result<SocketAddress>&)>;

  // Wakes `poller` when a look-up has ended.
  explicit Resolver(std::shared_ptr<Poller> poller) : poller_(std::move(poller)) {}

  // `found` runs at once for an address in digits, and otherwise in Poll.
  void Find(const Address& address, Found found);
  void Poll();
  bool empty() const { return waiting_.empty(); }
  void Clear() { waiting_.clear(); }

 private:
  struct Lookup;
  struct Name {
    std::shared_ptr<Lookup> latest;
    std::string digits;  // The address from the last look-up that succeeded, or empty.
  };
  struct Waiter {
    Address address;
    std::shared_ptr<Lookup> lookup;
    Time patient_until;  // After this time, the last known address will do.
    Found found;
  };

  std::shared_ptr<Lookup> Begin(const Address& address) const;

  const std::shared_ptr<Poller> poller_;
  std::map<std::string, Name> names_;
  std::list<Waiter> waiting_;
};

}  // namespace gradwire::net
