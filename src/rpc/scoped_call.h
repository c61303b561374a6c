#pragma once

#include <functional>
#include <memory>
#include <utility>

#include "rpc/endpoint.h"

namespace gradwire::rpc {

using Done = std::function<void(Result<Message>&&)>;

// A call that is abandoned when this object is destroyed, so its callback may refer to the owner.
class ScopedCall {
 public:
  ScopedCall() = default;
  ScopedCall(Endpoint& endpoint, const Peer& peer, Message request, Duration timeout, Done done)
      : call_(std::make_unique<WithCallback>()) {
    call_->done = std::move(done);
    const Time now = endpoint.loop().Now();
    endpoint.Start(*call_, peer, std::move(request), {now, Later(now, timeout)});
  }

 private:
  struct WithCallback final : Call {
    void OnDone(Result<Message>&& reply) override { std::exchange(done, {})(std::move(reply)); }
    Done done;
  };
  std::unique_ptr<WithCallback> call_;
};

}  // namespace gradwire::rpc
