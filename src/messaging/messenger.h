#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "calls/operations.h"
#include "messaging/message_watch.h"

namespace gradwire::internal {

// Runs users' handlers on one loop, and sends messages to peers that the caller has looked up.
// The constructor and every method but PeriodOf are for the loop's owner.
class Messenger {
 public:
  using Handlers = std::map<std::string, std::shared_ptr<Handler>, std::less<>>;

  explicit Messenger(Operations& operations);

  void SetHandler(std::string name, Handler handler);
  // Requests wait until this is called, so that a handler can count on a node that has started.
  // Each Request keeps `owner` alive, which must own the loop.
  void Open(std::weak_ptr<void> owner);
  // Returns the handlers, to be destroyed off the loop: they may hold Requests.
  Handlers TakeHandlers() { return std::exchange(handlers_, {}); }

  // Sends the operation to its target `index`. The targets are sent to in order.
  void Send(const OperationPtr& operation, size_t index, const rpc::Peer& peer,
            rpc::Message&& message, const rpc::Period& period);
  // Returns whether a sender must wait before it adds to what is queued for `peer`.
  bool Congested(const rpc::Peer& peer) const {
    return thread_.endpoint.QueuedBytes(peer) >= context_.config.queue_bytes;
  }
  rpc::Period PeriodOf(std::optional<Duration> timeout) const {
    const Time now = thread_.loop.Now();
    return {now, Later(now, timeout.value_or(context_.config.message_timeout))};
  }

 private:
  void OnRequest(const rpc::Origin& origin, rpc::Message&& message);

  Context& context_;
  LoopThread& thread_;
  std::optional<std::weak_ptr<void>> owner_;  // Open sets it.
  Handlers handlers_;
  MessageWatch watch_;
  std::vector<std::pair<rpc::Origin, rpc::Message>> early_;  // The requests that came before Open.
};

// Checks a message's name and size.
Status CheckMessage(std::string_view name, const Buffer& payload);

}  // namespace gradwire::internal
