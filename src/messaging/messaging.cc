#include "messaging/messaging.h"

namespace gradwire::internal {

// Data that nobody receives is dropped when its sender goes, so the node follows every sender.
Messaging::Messaging(JobLink& job)
    : job_(job), operations_(job.operations()), exchange_(operations_, [&job](NodeId sender) {
        if (!job.view().Follows(sender)) job.Follow({.nodes = {sender}});
      }) {}

void Messaging::OnMembership(const JobLink::Departures& departures) {
  for (const auto& [incarnation, cause] : departures) exchange_.Close(incarnation, cause);
  if (const Status going = job_.CheckNotOver(); !going.ok()) exchange_.Close(going);
  lookups_.Review();
}

RequestId Messaging::Send(std::span<Message> messages, std::string_view name,
                          CallOptions& options) {
  Status usable;
  for (size_t i = 0; usable.ok() && i < messages.size(); ++i)
    usable = CheckMessage(name, messages[i].payload);
  return SendToNodes(usable, messages, name, options);
}

RequestId Messaging::SendInOrder(Message message, CallOptions& options) {
  return SendToNodes(CheckMessage("exchange", message.payload), {&message, 1}, {}, options);
}

bool Messaging::Crowded(NodeId target) const {
  const auto peer = job_.FindPeer(target);
  return lookups_.Full(target) || (peer.ok() && messenger_.Congested(**peer));
}

RequestId Messaging::SendToNodes(const Status& usable, std::span<Message> messages,
                                 std::string_view name, CallOptions& options) {
  const rpc::Period period = messenger_.PeriodOf(options.timeout);
  const auto crowded = [&] {
    const auto full =
        std::ranges::find_if(messages, [this](const Message& m) { return Crowded(m.target); });
    return full == messages.end() ? std::string() : full->target.ToString();
  };
  const auto send = [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(job_.CheckRunning());
    const bool known = std::ranges::all_of(
        messages, [this](const Message& m) { return lookups_.Ready(m.target); });
    return known ? SendNow(operation, messages, name, period)
                 : SendOnceKnown(operation, messages, name, period);
  };
  return operations_.BeginWithRoom(options, usable, crowded, period.deadline, send);
}

Status Messaging::SendNow(const OperationPtr& operation, std::span<Message> messages,
                          std::string_view name, const rpc::Period& period) {
  for (const Message& message : messages) GW_RETURN_IF_ERROR(job_.FindPeer(message.target));
  operation->parts = operation->parts_left = messages.size();
  for (size_t i = 0; i < messages.size(); ++i) {
    const rpc::Peer& peer = **job_.FindPeer(messages[i].target);
    Buffer& payload = messages[i].payload;
    messenger_.Send(operation, i, peer,
                    name.empty()
                        ? exchange_.NextSend(peer, std::move(payload))
                        : rpc::Message{rpc::Method::Message, rpc::Head(name), std::move(payload)},
                    period);
  }
  if (messages.empty()) operations_.Settle(operation, {});
  return {};
}

Status Messaging::SendOnceKnown(const OperationPtr& operation, std::span<Message> messages,
                                std::string_view name, rpc::Period period) {
  Lookup lookup{.period = period};
  for (const Message& message : messages) {
    lookup.peers.nodes.insert(message.target);
    lookup.bytes += name.size() + message.payload.size();
  }
  lookup.start = [=, this, kept = std::vector(messages.begin(), messages.end()),
                  handler = std::string(name)](const std::string&) mutable {
    return SendNow(operation, kept, handler, period);
  };
  if (name.empty()) {
    lookup.forfeit = [this, target = messages.front().target] {
      if (const auto peer = job_.FindPeer(target); peer.ok()) exchange_.SkipSend(**peer);
    };
  }
  return lookups_.Start(operation, std::move(lookup));
}

RequestId Messaging::SendToActor(const std::string& actor, std::string_view name, Buffer payload,
                                 CallOptions& options) {
  const rpc::Period period = messenger_.PeriodOf(options.timeout);
  const auto crowded = [&] {
    if (lookups_.FullFor(actor)) return Quote(actor);
    const fb::RouteFoundT* route = lookups_.Cached(actor);
    if (route == nullptr) return std::string();
    const auto peer = job_.FindPeer(route->address);
    return peer.ok() && messenger_.Congested(**peer) ? Quote(actor) : "";
  };
  const auto send = [&](const OperationPtr& operation) {
    Lookup lookup{.period = period, .bytes = payload.size(), .actor = actor};
    lookup.start = [=, this, handler = std::string(name)](const std::string& address) {
      const auto peer = job_.FindPeer(address);
      if (!peer.ok()) return peer.status().WithContext(Quote(actor));
      messenger_.Send(operation, 0, **peer, {rpc::Method::Message, rpc::Head(handler), payload},
                      period);
      return Status();
    };
    return lookups_.Start(operation, std::move(lookup));
  };
  return operations_.BeginWithRoom(options, CheckMessage(name, payload), crowded, period.deadline,
                                   send);
}

RequestId Messaging::Broadcast(Role role, std::string_view name, const Buffer& payload,
                               CallOptions& options) {
  const rpc::Period period = messenger_.PeriodOf(options.timeout);
  // Every node knows all servers, but it has to ask for the workers.
  const cluster::NodeSet unknown{.everyone = role == Role::kWorker};
  const auto to_each = [this, role, payload] {
    std::vector<Message> messages;
    for (const NodeId node : job_.view().Nodes(role)) messages.push_back({node, payload});
    return messages;
  };
  auto known = operations_.Run(
      [&] { return lookups_.Ready(unknown) ? std::optional(to_each()) : std::nullopt; });
  if (known) return Send(*known, name, options);

  const auto crowded = [&] { return std::string(lookups_.Full(unknown) ? "the workers" : ""); };
  const auto send = [&](const OperationPtr& operation) {
    const auto start = [=, this, handler = std::string(name)](const std::string&) {
      std::vector<Message> messages = to_each();
      return SendNow(operation, messages, handler, period);
    };
    return lookups_.Start(operation, {unknown, period, payload.size(), start});
  };
  return operations_.BeginWithRoom(options, CheckMessage(name, payload), crowded, period.deadline,
                                   send);
}

RequestId Messaging::ReceiveInOrder(NodeId peer, CallOptions& options) {
  return operations_.Begin(options, [&](const OperationPtr& operation) {
    const rpc::Period period = messenger_.PeriodOf(options.timeout);
    const auto start = [=, this](const std::string&) {
      const auto from = job_.FindPeer(peer);
      if (from.ok()) exchange_.Receive(operation, **from, period.deadline);
      return from.status();
    };
    const auto forfeit = [this, peer] {
      if (const auto from = job_.FindPeer(peer); from.ok()) exchange_.SkipReceive(**from);
    };
    return lookups_.Start(operation, {{.nodes = {peer}}, period, 0, start, forfeit});
  });
}

Result<std::string> Messaging::LookupRoute(std::string_view actor, Duration timeout) {
  const auto look_up = [&](const OperationPtr& operation) {
    Lookup lookup{
        .period = messenger_.PeriodOf(timeout), .actor = std::string(actor), .route_only = true};
    lookup.start = [settle = Settler(operation)](const std::string& address) {
      settle(Buffer::Copy(address));
      return Status();
    };
    return lookups_.Start(operation, std::move(lookup));
  };
  GW_ASSIGN(const Buffer address, OnlyReply(operations_.BeginAndWait(look_up)));
  return std::string(address.text());
}

Status Messaging::ChangeRoute(rpc::Method method, std::string_view actor, std::string_view address,
                              bool replace) {
  GW_RETURN_IF_ERROR(CheckName("an actor id", actor));
  const auto changed =
      job_.Ask(AboutRoute(method, actor, job_.config().table_timeout, address, replace));
  operations_.Run([&] { lookups_.Forget(std::string(actor)); });
  return changed.status();
}

}  // namespace gradwire::internal
