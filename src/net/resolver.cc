#include "net/resolver.h"

#include <atomic>

#include "base/thread.h"

namespace gradwire::net {
namespace {

constexpr Duration kPromptAnswer = std::chrono::milliseconds(100);

}  // namespace

struct Resolver::Lookup {
  // The thread sets these two before `done`.
  Status failure;
  std::string digits;
  std::atomic<bool> done = false;
};

void Resolver::Find(const Address& address, Found found) {
  if (const auto digits = FromDigits(address)) return found(*digits);
  Name& name = names_[address.host];
  if (name.latest == nullptr || name.latest->done) {
    // It may have ended after everybody had stopped waiting.
    if (name.latest != nullptr && name.latest->failure.ok()) name.digits = name.latest->digits;
    name.latest = Begin(address);
  }
  waiting_.push_back({address, name.latest, SystemClock().Now() + kPromptAnswer, std::move(found)});
  poller_->Wake();
}

std::shared_ptr<Resolver::Lookup> Resolver::Begin(const Address& address) const {
  auto lookup = std::make_shared<Lookup>();
  const Status started = StartDetached([lookup, address, waker = std::weak_ptr(poller_)] {
    const auto resolved = Resolve(address);
    lookup->failure = resolved.status();
    if (resolved.ok()) lookup->digits = resolved->host();
    lookup->done = true;
    if (const auto poller = waker.lock()) poller->Wake();
  });
  if (!started.ok()) {
    lookup->failure = {Code::kUnavailable, std::string(started.message())};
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
    if (done && waiter->lookup->failure.ok()) known = waiter->lookup->digits;
    if (done || (!known.empty() && now >= waiter->patient_until))
      answered.splice(answered.end(), waiting_, waiter);
  }
  for (const Waiter& waiter : answered) {
    const std::string& known = names_[waiter.address.host].digits;
    // Digits are not looked up.
    waiter.found(known.empty() ? waiter.lookup->failure : Resolve({known, waiter.address.port}));
  }
}

}  // namespace gradwire::net
