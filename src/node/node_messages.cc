// A Node's messages and routes.
#include <span>

#include "base/limits.h"
#include "gradwire/node.h"
#include "node/runtime.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

using internal::AboutRoute;
using internal::Messenger;
using internal::OperationPtr;
using internal::Runtime;

// Sends each message as `make(peer, payload)` gives it, once every target's queue has room.
template <typename Make>
RequestId SendToNodes(Runtime& runtime, std::span<Message> messages, CallOptions& options,
                      const Make& make) {
  if (runtime.context.fork.in_child())
    return runtime.operations->Failed(options, internal::ForkGuard::Refusal());
  Messenger& messenger = *runtime.messenger;
  const Time deadline = messenger.DeadlineOf(options);
  const auto congested = [&]() -> const Message* {
    for (const Message& message : messages) {
      const auto peer = runtime.FindPeer(message.target);
      if (peer.ok() && messenger.Congested(**peer)) return &message;
    }
    return nullptr;
  };
  const auto send = [&](const OperationPtr& operation) -> Status {
    GW_RETURN_IF_ERROR(runtime.CheckRunning());
    for (const Message& message : messages) GW_RETURN_IF_ERROR(runtime.FindPeer(message.target));
    Messenger::Expect(*operation, messages.size());
    for (size_t i = 0; i < messages.size(); ++i) {
      const rpc::Peer& peer = **runtime.FindPeer(messages[i].target);
      messenger.Send(operation, i, peer, make(peer, std::move(messages[i].payload)), deadline);
    }
    if (messages.empty()) runtime.operations->Settle(operation, {});
    return {};
  };

  while (true) {
    const Message* full = nullptr;
    RequestId id = runtime.Run([&] {
      full = congested();
      return full == nullptr ? runtime.operations->BeginAsOwner(options, send) : RequestId();
    });
    if (full == nullptr) return id;
    const Status room = runtime.operations->AwaitRoom([&] { return congested() == nullptr; },
                                                      full->target.ToString(), deadline);
    if (!room.ok()) return runtime.operations->Failed(options, room);
  }
}

RequestId SendNamed(Runtime& runtime, std::span<Message> messages, std::string_view name,
                    CallOptions& options) {
  for (const Message& message : messages) {
    const Status fits = internal::CheckMessage(name, message.payload);
    if (!fits.ok()) return runtime.operations->Failed(options, fits);
  }
  return SendToNodes(runtime, messages, options, [name](const rpc::Peer&, Buffer payload) {
    return rpc::Message{rpc::Method::Message, std::string(name), std::move(payload)};
  });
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
  const Time deadline = runtime.messenger->DeadlineOf(options);
  const auto has_room = [&] {
    const std::string* address = runtime.routes.Cached(actor.name);
    if (address == nullptr) return runtime.routes.waiting_bytes() < config().queue_bytes;
    const auto peer = runtime.FindPeer(*address);
    return !peer.ok() || !runtime.messenger->Congested(**peer);
  };
  Status usable = internal::CheckMessage(name, payload);
  if (usable.ok() && !runtime.Run(has_room))
    usable = runtime.operations->AwaitRoom(has_room, Quote(actor.name), deadline);
  return runtime.operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(usable);
    const rpc::Message message{rpc::Method::Message, std::string(name), std::move(payload)};
    const auto send = [=, &runtime](const std::string& address) {
      const auto peer = runtime.FindPeer(address);
      if (!peer.ok())
        return runtime.operations->Settle(operation, peer.status().WithContext(Quote(actor.name)));
      Messenger::Expect(*operation, 1);
      runtime.messenger->Send(operation, 0, **peer, message, deadline);
    };
    return runtime.routes.Find(operation, actor.name,
                               options.timeout.value_or(config().message_timeout),
                               message.payload.size(), send);
  });
}

RequestId Node::BroadcastAsync(Role role, std::string_view name, const Buffer& payload,
                               CallOptions options) {
  std::vector<Message> messages;
  for (const NodeId node : runtime_->Run([&] { return runtime_->outlook().view.Nodes(role); })) {
    messages.push_back({node, payload});
  }
  return SendNamed(*runtime_, messages, name, options);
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
  return SendToNodes(*runtime_, {&message, 1}, options, [this](const rpc::Peer& to, Buffer bytes) {
    return runtime_->exchange->NextSend(to, std::move(bytes));
  });
}

RequestId Node::ReceiveAsync(NodeId peer, CallOptions options) {
  return runtime_->operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(runtime_->CheckRunning());
    const auto from = runtime_->FindPeer(peer);
    if (from.ok())
      runtime_->exchange->Receive(operation, **from, runtime_->messenger->DeadlineOf(options));
    return from.status();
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
                                 [&runtime, operation](const std::string& found) {
                                   operation->result->push_back(Buffer::Copy(found));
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
