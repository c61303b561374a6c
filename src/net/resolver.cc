#include "net/resolver.h"

#include <atomic>

#include "base/thread.h"

namespace gradwire::net {
namespace {

constexpr Duration kPromptAnswer = std::chrono::milliseconds(100);

}  // namespace

struct Resolver::Lookup {
  Result<SocketAddress> result = SocketAddress();  // The thread sets this before `done`.
  std::atomic<bool> done = false;
};

void Resolver::Find(const Address& address, Found found) {
  if (const auto digits = FromDigits(address)) return found(*digits);
  Name& name = names_[address.host];
  if (name.latest == nullptr || name.latest->done) {
    // The last look-up may have ended after all of its waiters had been answered.
    if (name.latest != nullptr && name.latest->result.ok())
      name.digits = name.latest->result->host();
    name.latest = Begin(address);
  }
  waiting_.push_back({address, name.latest, SystemClock().Now() + kPromptAnswer, std::move(found)});
  poller_->Wake();
}

std::shared_ptr<Resolver::Lookup> Resolver::Begin(const Address& address) const {
  auto lookup = std::make_shared<Lookup>();
  const Status started = StartDetached([lookup, address, waker = std::weak_ptr(poller_)] {
    lookup->result = Resolve(address);
    lookup->done = true;
    if (const auto poller = waker.lock()) poller->Wake();
  });
  if (!started.ok()) {
    lookup->result = Status(Code::kUnavailable, std::string(started.message()));
    lookup->done = true;
  }
  return lookup;
}

void Resolver::Poll() {
  const Time now = SystemClock().Now();
  std::list<Waiter> answered;
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const auto waiter = next++;
    std::string& known = names_[waiter->address.host].digits;
    const bool done = waiter->lookup->done;
    if (done && waiter->lookup->result.ok()) known = waiter->lookup->result->host();
    if (done || (!known.empty() && now >= waiter->patient_until))
      answered.splice(answered.end(), waiting_, waiter);
  }
  for (const Waiter& waiter : answered) {
    const std::string& known = names_[waiter.address.host].digits;
    // Resolve does not block here, since `known` is numeric.
    waiter.found(known.empty() ? waiter.lookup->result : Resolve({known, waiter.address.port}));
  }
}

}  // namespace gradwire::net
