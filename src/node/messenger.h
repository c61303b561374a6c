#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "node/message_watch.h"
#include "node/operations.h"

namespace gradwire::internal {

// Users' messages on one loop: named handlers, and sends to peers that the caller has looked up.
// Every method is for the loop's owner.
class Messenger {
 public:
  // Each Request keeps `owner` alive, which must own the station.
  Messenger(Context& context, LoopThread& station, std::weak_ptr<void> owner);

  void SetHandler(std::string name, Handler handler);
  // Requests wait until this is called, so that a handler can count on a node that has started.
  void Open();
  // Returns the handlers, to be destroyed off the loop: they may hold Requests.
  std::map<std::string, std::shared_ptr<Handler>, std::less<>> TakeHandlers();

  // Makes `operation` one of `count` sends. Then call Send for each.
  static void Expect(Operation& operation, size_t count) {
    operation.parts = operation.parts_left = count;
  }
  // The reply goes to place `index`. The first failure settles the operation.
  void Send(const OperationPtr& operation, size_t index, const rpc::Peer& peer,
            rpc::Message&& message, rpc::Period period);
  // Whether a sender must wait before it adds to what is queued for `peer`.
  bool Congested(const rpc::Peer& peer) const {
    return station_.endpoint.QueuedBytes(peer) >= context_.config.queue_bytes;
  }
  rpc::Period PeriodOf(const CallOptions& options) const {
    const Time now = station_.loop.Now();
    return {now, Later(now, options.timeout.value_or(context_.config.message_timeout))};
  }

 private:
  static void OnReply(Operation& sending, size_t index, Result<rpc::Message>& reply);
  void OnRequest(const rpc::Origin& origin, rpc::Message&& message);

  Context& context_;
  LoopThread& station_;
  const std::weak_ptr<void> owner_;
  std::map<std::string, std::shared_ptr<Handler>, std::less<>> handlers_;
  MessageWatch watch_;
  bool open_ = false;
  std::vector<std::pair<rpc::Origin, rpc::Message>> early_;
};

// Checks a message's name and size.
Status CheckMessage(std::string_view name, const Buffer& payload);

}  // namespace gradwire::internal
