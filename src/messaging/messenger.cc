#include "messaging/messenger.h"

#include <atomic>

#include "base/limits.h"

namespace gradwire {
namespace internal {

// The state behind a Request. It is answered exactly once, at the latest when it is destroyed.
struct ReceivedRequest {
  ReceivedRequest(std::shared_ptr<void> keep, const ForkGuard& guard, LoopThread& at,
                  const rpc::Origin& from, Buffer bytes)
      : owner(std::move(keep)), fork(guard), thread(at), origin(from), payload(std::move(bytes)) {}
  ReceivedRequest(const ReceivedRequest&) = delete;
  ReceivedRequest& operator=(const ReceivedRequest&) = delete;
  ~ReceivedRequest() {
    if (!answered) Answer(Status(Code::kInternal, "its handler dropped the request unanswered"));
  }

  void Answer(Result<Buffer> reply) {
    if (answered.exchange(true) || fork.in_child()) return;
    rpc::Endpoint& endpoint = thread.endpoint;
    thread.driver.Run([&] {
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
      (*std::exchange(handler, {}))(request);
    } catch (...) {
      request.Fail(Fail(Code::kInternal, "its handler threw: ", ExceptionText()));
    }
  }

  std::shared_ptr<ReceivedRequest> self;  // This keeps the request alive until RunHandler.
  std::shared_ptr<Handler> handler;
  const std::shared_ptr<void> owner;
  const ForkGuard& fork;
  LoopThread& thread;
  const rpc::Origin origin;
  const Buffer payload;
  MessageWatch::Held held;
  std::atomic<bool> answered = false;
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
  const auto found = handlers_.find(message.head);
  if (found == handlers_.end() || !*found->second) {
    return thread_.endpoint.Reply(
        origin, Fail(Code::kNotFound, thread_.endpoint.self().id, " has no handler called ",
                     Quote(message.head.substr(0, limits::kNameBytes))));
  }
  auto received = std::allocate_shared<ReceivedRequest>(Recycler<ReceivedRequest>(), owner_->lock(),
                                                        context_.fork, thread_, origin,
                                                        std::move(message.payload));
  ReceivedRequest& request = *received;
  request.self = std::move(received);
  request.handler = found->second;
  watch_.Hold(request.held, found->first, request.origin);
  thread_.driver.Callback([&request] { request.RunHandler(); });
}

void Messenger::Send(const OperationPtr& operation, size_t index, const rpc::Peer& peer,
                     rpc::Message&& message, rpc::Period period) {
  message.trace = operation->number;
  Operation& sending = *operation;
  sending.last_call = thread_.endpoint.Call(
      peer, std::move(message), period,
      [&sending, index](Result<rpc::Message>&& reply) { OnReply(sending, index, reply); });
  if (index > 0) return;
  // An operation's calls are made together, so no other's number lies between them.
  sending.first_call = sending.last_call;
  sending.self = operation;
  sending.cancel = [&endpoint = thread_.endpoint, &sending](const Status& cause) {
    for (rpc::CallId call = sending.first_call; call <= sending.last_call; ++call)
      endpoint.Cancel(call, cause);
  };
}

void Messenger::OnReply(Operation& sending, size_t index, Result<rpc::Message>& reply) {
  if (sending.settled) return;
  if (reply.ok()) {
    sending.SetReply(index, std::move(reply->payload));
    if (--sending.parts_left == 0) sending.operations->Settle(std::exchange(sending.self, {}), {});
    return;
  }
  const OperationPtr operation = std::move(sending.self);
  const auto cancel = std::exchange(sending.cancel, {});
  const Status& error = reply.status();
  // With several targets, the others may have acted.
  const Outcome outcome = sending.parts == 1 ? error.outcome() : Outcome::kUnknown;
  sending.operations->Settle(operation, {error.code(), std::string(error.message()), outcome});
  if (cancel) cancel(error);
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
