#include "calls/operations.h"

#include "base/limits.h"

namespace gradwire {

uint64_t RequestId::number() const { return operation_ != nullptr ? operation_->number : 0; }

namespace internal {
namespace {

void LogWhatItThrows(Logger& log, const auto& user_code) {
  try {
    user_code();
  } catch (...) {
    log.Repeating(LogLevel::kError, "callback_threw", {{"cause", ExceptionText()}});
  }
}

}  // namespace

Result<Replies> Operation::result() const {
  if (!error.ok()) return error;
  Replies all(std::min<size_t>(replies, 1), first_reply);
  if (replies > 1) all.insert(all.end(), later_replies.begin(), later_replies.end());
  return all;
}

// The first target that fails settles the operation.
void Operation::Target::OnDone(Result<rpc::Message>&& reply) {
  Operation& sending = *operation;
  if (sending.settled) return;
  if (reply.ok()) {
    sending.SetReply(index, std::move(reply->payload));
    if (--sending.parts_left == 0) sending.operations->Settle(std::exchange(sending.self, {}), {});
    return;
  }
  const OperationPtr kept = std::move(sending.self);
  const Status& cause = reply.status();
  // With several targets, the others may have acted.
  const Outcome outcome = sending.parts == 1 ? cause.outcome() : Outcome::kUnknown;
  sending.operations->Settle(kept, {cause.code(), std::string(cause.message()), outcome});
  sending.CancelTargets(cause);
}

void Operation::CancelTargets(const Status& cause) {
  const size_t targets = later_targets == nullptr ? 1 : parts;
  for (size_t index = 0; index < targets; ++index) target(index).Cancel(cause);
}

void Operations::Settle(const OperationPtr& operation, Status status) {
  thread_.loop.AssertOwner();
  if (std::exchange(operation->settled, true)) return;
  operation->cancel = nullptr;
  if (!status.ok()) operation->error = std::move(status);
  // A read is partly applied only when it reports a step that failed.
  if (!operation->error.ok() &&
      (operation->writes || operation->error.outcome() == Outcome::kPartlyApplied)) {
    lost_writes_.Note(operation);
  }
  if (!operation->callback) return operation->done.store(true, std::memory_order_release);
  operation->self = operation;
  thread_.driver.Callback([this, settled = operation.get()] { RunCallback(*settled); });
}

void Operations::RunCallback(Operation& operation) {
  const OperationPtr kept = std::move(operation.self);
  LogWhatItThrows(context_.log, [&] { std::exchange(operation.callback, {})(operation.result()); });
  operation.done.store(true, std::memory_order_release);
}

RequestId Operations::Refused() const {
  auto operation = std::make_shared<Operation>();
  operation->owner = context_.identity.incarnation;
  operation->error = ForkGuard::Refusal();
  operation->done = true;
  return RequestId(std::move(operation));
}

void Operations::Abort(const OperationPtr& operation, const Status& cause) {
  if (const auto cancel = std::exchange(operation->cancel, {})) cancel(cause);
  operation->CancelTargets(cause);
  Settle(operation, cause);
}

void Operations::RunUserCode(Task task) {
  thread_.driver.Callback([this, task = std::move(task)] { LogWhatItThrows(context_.log, task); });
}

Result<Replies> Operations::Wait(const RequestId& id) {
  if (!Owns(id)) return Status(Code::kNotFound, "this node did not issue that request id");
  Operation& operation = *id.operation_;
  const auto done = [&operation] { return operation.done.load(std::memory_order_acquire); };
  if (!done()) GW_RETURN_IF_ERROR(CheckMayBlock());
  operation.seen.store(true, std::memory_order_relaxed);
  if (!done() && !Await(done).ok()) {
    Cancel(id);
    thread_.driver.Await(done, kNever);
  }
  return operation.result();
}

bool Operations::WaitFor(const RequestId& id, Duration timeout) {
  if (!Owns(id)) return false;
  if (context_.fork.in_child()) return true;  // Wait fails at once.
  const auto done = [&id] { return id.operation_->done.load(std::memory_order_acquire); };
  return done() || Await(done, Later(context_.clock.Now(), timeout)).ok();
}

void Operations::Cancel(const RequestId& id) {
  if (!Owns(id) || context_.fork.in_child()) return;
  thread_.driver.Run([&] {
    if (!id.operation_->settled) id.operation_->seen = true;
    Abort(id.operation_, {Code::kCancelled, "the call was cancelled", Outcome::kUnknown});
  });
}

Status Operations::CheckMayBlock() const {
  if (context_.fork.in_child()) return ForkGuard::Refusal();
  if (!thread_.driver.InCallback()) return {};
  return {Code::kFailedPrecondition,
          "a handler or callback must not block on its own node; use a callback or another thread"};
}

Status Operations::Await(const std::function<bool()>& done, Time deadline) {
  GW_RETURN_IF_ERROR(CheckMayBlock());
  const auto& interrupted = context_.config.interrupted;
  context_.stats.blocked_threads.Add();
  Status waited;
  while (waited.ok() &&
         !thread_.driver.Await(
             done, interrupted
                       ? std::min(deadline, context_.clock.Now() + std::chrono::milliseconds(100))
                       : deadline)) {
    if (context_.clock.Now() >= deadline) {
      waited = {Code::kDeadlineExceeded, "the time limit has passed"};
    } else if (interrupted()) {
      waited = {Code::kCancelled, "the call was interrupted"};
    }
  }
  context_.stats.blocked_threads.Add(-1);
  return waited;
}

Status Operations::AwaitRoom(const std::function<bool()>& has_room, const std::string& whom,
                             Time deadline) {
  if (thread_.driver.InCallback()) {
    return Fail(Code::kResourceExhausted, "queue_bytes are already pending for ", whom,
                "; wait for earlier calls first");
  }
  LongWait wait(context_.log, "credits", "", context_.clock.Now());
  while (true) {
    const Time pause = std::min(deadline, context_.clock.Now() + std::chrono::seconds(1));
    Status waited = Await(has_room, pause);
    if (waited.code() != Code::kDeadlineExceeded) return waited;
    if (pause == deadline)
      return Fail(Code::kDeadlineExceeded, whom, ": earlier calls were not taken in time");
    wait.StillWaitingFor(whom);
  }
}

std::function<void(Result<Buffer>)> Settler(OperationPtr operation) {
  return [operation = std::move(operation)](Result<Buffer> result) {
    if (result.ok() && !operation->settled) operation->SetReply(0, std::move(*result));
    operation->operations->Settle(operation, result.status());
  };
}

Result<Buffer> OnlyReply(Result<Replies> replies) {
  GW_RETURN_IF_ERROR(replies);
  return std::move(replies->front());
}

Status CheckName(std::string_view what, std::string_view name) {
  if (!name.empty() && name.size() <= limits::kNameBytes) return {};
  return Fail(Code::kInvalidArgument, what, " must have 1 to ", limits::kNameBytes, " bytes, not ",
              name.size());
}

Status CheckValue(std::string_view what, const Buffer& value) {
  if (value.size() <= limits::kValueBytes) return {};
  return Fail(Code::kInvalidArgument, what, " has at most ", limits::kValueBytes, " bytes, not ",
              value.size(), "; send larger data as a message or keep it in a table");
}

}  // namespace internal
}  // namespace gradwire
