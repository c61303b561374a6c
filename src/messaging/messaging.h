#pragma once

#include <span>
#include <string>

#include "messaging/exchange.h"
#include "messaging/lookups.h"
#include "messaging/messenger.h"

namespace gradwire::internal {

// Takes a node's messages from a user's thread to peers, actors and roles. gradwire/node.h states
// the contract of each call.
class Messaging {
 public:
  // The constructor and the next two methods are for the main loop's owner.
  explicit Messaging(JobLink& job);
  Messenger& messenger() { return messenger_; }
  void OnMembership(const JobLink::Departures& departures);

  RequestId Send(std::span<Message> messages, std::string_view name, CallOptions& options);
  RequestId SendToActor(const std::string& actor, std::string_view name, Buffer payload,
                        CallOptions& options);
  RequestId Broadcast(Role role, std::string_view name, const Buffer& payload,
                      CallOptions& options);
  RequestId SendInOrder(Message message, CallOptions& options);
  RequestId ReceiveInOrder(NodeId peer, CallOptions& options);
  Result<std::string> LookupRoute(std::string_view actor, Duration timeout);
  // `method` registers or deletes the route.
  Status ChangeRoute(rpc::Method method, std::string_view actor, std::string_view address = {},
                     bool replace = false);

 private:
  // In these methods an empty `name` stands for a send of the ordered exchange.
  RequestId SendToNodes(const Status& usable, std::span<Message> messages, std::string_view name,
                        CallOptions& options);
  Status SendNow(const OperationPtr& operation, std::span<Message> messages, std::string_view name,
                 const rpc::Period& period);
  Status SendOnceKnown(const OperationPtr& operation, std::span<Message> messages,
                       std::string_view name, rpc::Period period);
  // Returns whether a sender must wait before it adds to what is queued for `target`.
  bool Crowded(NodeId target) const;

  JobLink& job_;
  Operations& operations_;
  Messenger messenger_{operations_};
  Exchange exchange_;
  Lookups lookups_{job_};
};

}  // namespace gradwire::internal
