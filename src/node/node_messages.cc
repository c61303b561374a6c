// A Node's messages and routes.
#include <span>

#include "base/limits.h"
#include "gradwire/node.h"
#include "node/runtime.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

using internal::AboutRoute;
using internal::Lookups;
using internal::Messenger;
using internal::OperationPtr;
using internal::Runtime;

const cluster::NodeSet kEveryone{.everyone = true};

// For the main loop's owner. With no `name`, these are sends of the ordered exchange.
Status SendNow(Runtime& runtime, const OperationPtr& operation, std::span<Message> messages,
               std::string_view name, rpc::Period period) {
  for (const Message& message : messages) GW_RETURN_IF_ERROR(runtime.FindPeer(message.target));
  Messenger::Expect(*operation, messages.size());
  for (size_t i = 0; i < messages.size(); ++i) {
    const rpc::Peer& peer = **runtime.FindPeer(messages[i].target);
    Buffer& payload = messages[i].payload;
    runtime.messenger->Send(
        operation, i, peer,
        name.empty() ? runtime.exchange->NextSend(peer, std::move(payload))
                     : rpc::Message{rpc::Method::Message, std::string(name), std::move(payload)},
        period);
  }
  if (messages.empty()) runtime.operations->Settle(operation, {});
  return {};
}

Status SendOnceKnown(Runtime& runtime, const OperationPtr& operation, std::span<Message> messages,
                     std::string_view name, rpc::Period period) {
  Lookups::Call call{.deadline = period.deadline};
  for (const Message& message : messages) {
    call.peers.nodes.insert(message.target);
    call.bytes += name.size() + message.payload.size();
  }
  call.start = [=, &runtime, kept = std::vector(messages.begin(), messages.end()),
                handler = std::string(name)]() mutable {
    return SendNow(runtime, operation, kept, handler, period);
  };
  if (name.empty()) {
    call.forfeit = [&runtime, target = messages.front().target] {
      if (const auto peer = runtime.FindPeer(target); peer.ok()) runtime.exchange->SkipSend(**peer);
    };
  }
  return runtime.lookups->Add(operation, std::move(call));
}

std::vector<Message> ToEach(const Runtime& runtime, Role role, const Buffer& payload) {
  std::vector<Message> messages;
  for (const NodeId node : runtime.membership().view.Nodes(role))
    messages.push_back({node, payload});
  return messages;
}

// Sends once every target's queue has room.
RequestId SendToNodes(Runtime& runtime, std::span<Message> messages, std::string_view name,
                      CallOptions& options) {
  if (runtime.context.fork.in_child())
    return runtime.operations->Failed(options, internal::ForkGuard::Refusal());
  Messenger& messenger = *runtime.messenger;
  const rpc::Period period = messenger.PeriodOf(options);
  bool known = true;
  const auto congested = [&]() -> const Message* {
    known = true;
    for (const Message& message : messages) {
      known = known && runtime.lookups->Ready(message.target);
      if (!known && runtime.lookups->full()) return &message;
      const auto peer = runtime.FindPeer(message.target);
      if (peer.ok() && messenger.Congested(**peer)) return &message;
    }
    return nullptr;
  };
  const auto send = [&](const OperationPtr& operation) -> Status {
    GW_RETURN_IF_ERROR(runtime.CheckRunning());
    return known ? SendNow(runtime, operation, messages, name, period)
                 : SendOnceKnown(runtime, operation, messages, name, period);
  };

  while (true) {
    const Message* full = nullptr;
    RequestId id = runtime.Run([&] {
      full = congested();
      return full == nullptr ? runtime.operations->BeginAsOwner(options, send) : RequestId();
    });
    if (full == nullptr) return id;
    const Status room = runtime.operations->AwaitRoom([&] { return congested() == nullptr; },
                                                      full->target.ToString(), period.deadline);
    if (!room.ok()) return runtime.operations->Failed(options, room);
  }
}

RequestId SendNamed(Runtime& runtime, std::span<Message> messages, std::string_view name,
                    CallOptions& options) {
  for (const Message& message : messages) {
    const Status fits = internal::CheckMessage(name, message.payload);
    if (!fits.ok()) return runtime.operations->Failed(options, fits);
  }
  return SendToNodes(runtime, messages, name, options);
}

// Whom a node must know of to find the one that listens at a route's address.
cluster::NodeSet PeersAt(const Runtime& runtime, const fb::RouteFoundT& route) {
  if (!route.at_owner && !runtime.FindPeer(route.address).ok()) return kEveryone;
  return {.nodes = {wire::UnpackNode(route.owner)}};
}

Status ChangeRoute(Runtime& runtime, std::string_view actor, cluster::Question question) {
  GW_RETURN_IF_ERROR(internal::CheckName("an actor id", actor));
  const Status changed = runtime.Ask(std::move(question)).status();
  runtime.Run([&] { runtime.routes.Forget(std::string(actor)); });
  return changed;
}

}  // namespace

void Node::Handle(std::string name, Handler handler) {
  runtime_->Run([&] { runtime_->messenger->SetHandler(std::move(name), std::move(handler)); });
}

RequestId Node::SendMessageAsync(NodeId target, std::string_view name, Buffer payload,
                                 CallOptions options) {
  Message message{target, std::move(payload)};
  return SendNamed(*runtime_, {&message, 1}, name, options);
}

RequestId Node::SendMessageAsync(std::vector<Message> messages, std::string_view name,
                                 CallOptions options) {
  return SendNamed(*runtime_, messages, name, options);
}

RequestId Node::SendMessageAsync(const ActorId& actor, std::string_view name, Buffer payload,
                                 CallOptions options) {
  Runtime& runtime = *runtime_;
  const rpc::Period period = runtime.messenger->PeriodOf(options);
  const auto has_room = [&] {
    const fb::RouteFoundT* route = runtime.routes.Cached(actor.name);
    if (route == nullptr) return runtime.routes.waiting_bytes() < config().queue_bytes;
    if (runtime.lookups->full() && !runtime.lookups->Ready(PeersAt(runtime, *route))) return false;
    const auto peer = runtime.FindPeer(route->address);
    return !peer.ok() || !runtime.messenger->Congested(**peer);
  };
  Status usable = internal::CheckMessage(name, payload);
  if (usable.ok() && !runtime.Run(has_room))
    usable = runtime.operations->AwaitRoom(has_room, Quote(actor.name), period.deadline);
  return runtime.operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(usable);
    const rpc::Message message{rpc::Method::Message, std::string(name), std::move(payload)};
    const auto send = [=, &runtime](const fb::RouteFoundT& route) {
      const auto start = [=, &runtime, address = route.address] {
        const auto peer = runtime.FindPeer(address);
        if (!peer.ok()) return peer.status().WithContext(Quote(actor.name));
        Messenger::Expect(*operation, 1);
        runtime.messenger->Send(operation, 0, **peer, rpc::Message(message), period);
        return Status();
      };
      const cluster::NodeSet peers = PeersAt(runtime, route);
      const Status begun = runtime.lookups->Ready(peers)
                               ? start()
                               : runtime.lookups->Add(operation, {peers, period.deadline,
                                                                  message.payload.size(), start});
      if (!begun.ok()) runtime.operations->Settle(operation, begun);
    };
    return runtime.routes.Find(operation, actor.name,
                               options.timeout.value_or(config().message_timeout),
                               message.payload.size(), send);
  });
}

RequestId Node::BroadcastAsync(Role role, std::string_view name, const Buffer& payload,
                               CallOptions options) {
  Runtime& runtime = *runtime_;
  const auto known = [&] { return role != Role::kWorker || runtime.lookups->Ready(kEveryone); };
  auto messages = runtime.Run(
      [&] { return known() ? std::optional(ToEach(runtime, role, payload)) : std::nullopt; });
  if (messages) return SendNamed(runtime, *messages, name, options);

  const rpc::Period period = runtime.messenger->PeriodOf(options);
  const auto has_room = [&] { return !runtime.lookups->full(); };
  Status usable = internal::CheckMessage(name, payload);
  if (usable.ok() && !runtime.Run(has_room))
    usable = runtime.operations->AwaitRoom(has_room, "the workers", period.deadline);
  return runtime.operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(usable);
    GW_RETURN_IF_ERROR(runtime.CheckRunning());
    const auto start = [=, &runtime, handler = std::string(name)] {
      std::vector<Message> all = ToEach(runtime, role, payload);
      return SendNow(runtime, operation, all, handler, period);
    };
    return known() ? start()
                   : runtime.lookups->Add(operation,
                                          {kEveryone, period.deadline, payload.size(), start});
  });
}

Result<Buffer> Node::SendMessageSync(NodeId target, std::string_view name, Buffer payload,
                                     CallOptions options) {
  return internal::OnlyReply(runtime_->operations->Block(
      [&] { return SendMessageAsync(target, name, std::move(payload), std::move(options)); }));
}

Result<Buffer> Node::SendMessageSync(const ActorId& actor, std::string_view name, Buffer payload,
                                     CallOptions options) {
  return internal::OnlyReply(runtime_->operations->Block(
      [&] { return SendMessageAsync(actor, name, std::move(payload), std::move(options)); }));
}

RequestId Node::SendAsync(NodeId peer, Buffer payload, CallOptions options) {
  const Status fits = internal::CheckMessage("exchange", payload);
  if (!fits.ok()) return runtime_->operations->Failed(options, fits);
  Message message{peer, std::move(payload)};
  return SendToNodes(*runtime_, {&message, 1}, {}, options);
}

RequestId Node::ReceiveAsync(NodeId peer, CallOptions options) {
  Runtime& runtime = *runtime_;
  return runtime.operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(runtime.CheckRunning());
    const Time deadline = runtime.messenger->PeriodOf(options).deadline;
    const auto start = [=, &runtime] {
      const auto from = runtime.FindPeer(peer);
      if (from.ok()) runtime.exchange->Receive(operation, **from, deadline);
      return from.status();
    };
    if (runtime.lookups->Ready(peer)) return start();
    const auto forfeit = [&runtime, peer] {
      if (const auto from = runtime.FindPeer(peer); from.ok())
        runtime.exchange->SkipReceive(**from);
    };
    return runtime.lookups->Add(operation, {{.nodes = {peer}}, deadline, 0, start, forfeit});
  });
}

Result<Replies> Node::Wait(const RequestId& id) { return runtime_->operations->Wait(id); }

bool Node::WaitFor(const RequestId& id, Duration timeout) {
  return runtime_->operations->WaitFor(id, timeout);
}

void Node::Cancel(const RequestId& id) { runtime_->operations->Cancel(id); }

Status Node::RegisterRoute(std::string_view actor, std::string_view address, RouteOptions options) {
  const std::string target = address.empty() ? this->address() : std::string(address);
  if (!address.empty()) GW_RETURN_IF_ERROR(internal::CheckName("a route's address", address));
  return ChangeRoute(*runtime_, actor,
                     AboutRoute(rpc::Method::RegisterRoute, actor, config().table_timeout, target,
                                options.replace));
}

Result<std::string> Node::LookupRoute(std::string_view actor, Duration timeout) {
  Runtime& runtime = *runtime_;
  CallOptions options;
  const auto address = internal::OnlyReply(runtime.operations->Block([&] {
    return runtime.operations->Begin(options, [&](const OperationPtr& operation) {
      return runtime.routes.Find(operation, std::string(actor), timeout, 0,
                                 [&runtime, operation](const fb::RouteFoundT& found) {
                                   operation->SetReply(0, Buffer::Copy(found.address));
                                   runtime.operations->Settle(operation, {});
                                 });
    });
  }));
  GW_RETURN_IF_ERROR(address);
  return std::string(address->text());
}

Status Node::DeleteRoute(std::string_view actor) {
  return ChangeRoute(*runtime_, actor,
                     AboutRoute(rpc::Method::DeleteRoute, actor, config().table_timeout));
}

}  // namespace gradwire
