#include "messaging/messenger.h"

#include "base/limits.h"

namespace gradwire {
namespace internal {

// The state behind a Request. It is answered exactly once, at the latest when it is destroyed.
struct ReceivedRequest {
  ReceivedRequest(const std::weak_ptr<void>& node, const ForkGuard& guard, LoopThread& at,
                  const rpc::Origin& from, Buffer&& bytes)
      : owner(node), fork(guard), thread(at), origin(from), payload(std::move(bytes)) {}
  ReceivedRequest(const ReceivedRequest&) = delete;
  ReceivedRequest& operator=(const ReceivedRequest&) = delete;
  ~ReceivedRequest() {
    if (!answered) Answer(Status(Code::kInternal, "its handler dropped the request unanswered"));
  }

  void Answer(Result<Buffer>&& reply) {
    if (fork.in_child()) return;
    rpc::Endpoint& endpoint = thread.endpoint;
    thread.driver.Run([&] {
      if (std::exchange(answered, true)) return;
      held.Release();
      if (reply.ok()) {
        endpoint.Reply(origin, rpc::Message{.payload = std::move(*reply)});
      } else {
        endpoint.Reply(origin, reply.status().WithContext(endpoint.self().id.ToString()));
      }
      // Replies from one batch of handlers leave together, at the end of the turn.
      if (!thread.driver.InCallback()) endpoint.Flush();
    });
  }

  // This runs once, as a callback, so without the loop's lock.
  void RunHandler() {
    const Request request(std::move(self));
    try {
      (*handler)(request);
    } catch (...) {
      request.Fail(Fail(Code::kInternal, "its handler threw: ", ExceptionText()));
    }
    if (request.state_.use_count() > 1) kept_owner = owner.lock();
  }

  std::shared_ptr<ReceivedRequest> self;  // This keeps the request alive until RunHandler.
  const Handler* handler = nullptr;  // SetHandler destroys an old one only after earlier callbacks.
  // The loop outlasts its callbacks, so only a request that its handler keeps must keep the owner.
  const std::weak_ptr<void>& owner;
  std::shared_ptr<void> kept_owner;
  const ForkGuard& fork;
  LoopThread& thread;
  const rpc::Origin origin;
  const Buffer payload;
  MessageWatch::Held held;
  bool answered = false;  // The loop's lock guards this while the request has several references.
};

Messenger::Messenger(Operations& operations)
    : context_(operations.context()), thread_(operations.thread()), watch_(thread_.endpoint) {
  thread_.endpoint.Handle(
      rpc::Method::Message,
      [this](const rpc::Origin& origin, rpc::Message&& message) {
        OnRequest(origin, std::move(message));
      },
      /*hold=*/true);
}

void Messenger::SetHandler(std::string name, Handler handler) {
  std::shared_ptr<Handler>& slot = handlers_[std::move(name)];
  // The old handler must die off the loop: its Requests take the lock to answer.
  if (slot != nullptr) thread_.driver.Callback([old = std::move(slot)] {});
  slot = std::make_shared<Handler>(std::move(handler));
}

void Messenger::Open(std::weak_ptr<void> owner) {
  owner_ = std::move(owner);
  for (auto& [origin, message] : std::exchange(early_, {})) OnRequest(origin, std::move(message));
}

void Messenger::OnRequest(const rpc::Origin& origin, rpc::Message&& message) {
  if (!owner_) {
    early_.emplace_back(origin, std::move(message));
    return;
  }
  const auto found = handlers_.find(std::string_view(message.head));
  if (found == handlers_.end() || !*found->second) {
    return thread_.endpoint.Reply(
        origin, Fail(Code::kNotFound, thread_.endpoint.self().id, " has no handler called ",
                     Quote(std::string_view(message.head).substr(0, limits::kNameBytes))));
  }
  auto received =
      std::allocate_shared<ReceivedRequest>(Recycler<ReceivedRequest>(), *owner_, context_.fork,
                                            thread_, origin, std::move(message.payload));
  ReceivedRequest& request = *received;
  request.self = std::move(received);
  request.handler = found->second.get();
  watch_.Hold(request.held, found->first, request.origin);
  thread_.driver.Callback([&request] { request.RunHandler(); });
}

void Messenger::Send(const OperationPtr& operation, size_t index, const rpc::Peer& peer,
                     rpc::Message&& message, const rpc::Period& period) {
  message.trace = operation->number;
  Operation& sending = *operation;
  if (index == 0) {
    sending.self = operation;
    if (sending.parts > 1)
      sending.later_targets = std::make_unique<Operation::Target[]>(sending.parts - 1);
  }
  Operation::Target& target = sending.target(index);
  target.operation = &sending;
  target.index = index;
  thread_.endpoint.Start(target, peer, std::move(message), period);
}

Status CheckMessage(std::string_view name, const Buffer& payload) {
  if (payload.size() <= limits::kMessageBytes) return CheckName("a handler's name", name);
  return Fail(Code::kInvalidArgument, "a message has at most ",
              limits::kMessageBytes / limits::kGiB, " GiB; send it in parts");
}

}  // namespace internal

NodeId Request::sender() const { return state_->origin.sender; }

const Buffer& Request::payload() const { return state_->payload; }

void Request::Reply(Buffer payload) const {
  if (payload.size() > limits::kMessageBytes) return Fail(internal::CheckMessage({}, payload));
  state_->Answer(std::move(payload));
}

void Request::Fail(const Status& error) const { state_->Answer(error); }

}  // namespace gradwire
