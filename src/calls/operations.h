#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <type_traits>

#include "base/recycler.h"
#include "calls/lost_writes.h"
#include "gradwire/message.h"
#include "system/loop_thread.h"

namespace gradwire::internal {

// The one record of the call that a RequestId names. Until it has settled, only the owner of the
// node's loop touches the fields that are not atomic.
struct Operation {
  // A message's call to one of its targets.
  struct Target final : rpc::Call {
    void OnDone(Result<rpc::Message>&& reply) override;

    Operation* operation = nullptr;
    size_t index = 0;
  };

  Target& target(size_t index) { return index == 0 ? first_target : later_targets[index - 1]; }
  void CancelTargets(const Status& cause);
  // Most calls have one reply, which needs no vector until someone asks for it.
  void SetReply(size_t index, Buffer&& reply) {
    replies = std::max(replies, index + 1);
    if (index > later_replies.size()) later_replies.resize(index);
    (index == 0 ? first_reply : later_replies[index - 1]) = std::move(reply);
  }
  Result<Replies> result() const;

  Operations* operations = nullptr;
  uint64_t owner = 0;  // The incarnation of the node that issued the call.
  uint64_t number = 0;
  std::function<void(const Result<Replies>&)> callback;
  // Stops any work but the targets' calls. It may settle the operation itself, with a fuller error.
  std::function<void(const Status&)> cancel;
  size_t parts = 1;       // How many targets a message has, or how many table calls there are.
  size_t parts_left = 1;  // The sends or table calls that have yet to end.
  Target first_target;
  std::unique_ptr<Target[]> later_targets;
  // This keeps the operation alive while its targets' calls or its callback are pending.
  std::shared_ptr<Operation> self;
  Status error;
  size_t replies = 0;  // At most 1 + later_replies.size().
  Buffer first_reply;
  Replies later_replies;
  bool writes = false;             // The operation writes, so its failure must reach the program.
  std::atomic<bool> seen = false;  // The program has the result, or will get it by callback.
  bool settled = false;            // The result is final.
  std::atomic<bool> done = false;  // The operation has settled, and its callback has run.
};
using OperationPtr = std::shared_ptr<Operation>;

// Begins, completes and waits for users' calls on one loop.
class Operations {
 public:
  Operations(Context& context, LoopThread& thread) : context_(context), thread_(thread) {}

  Context& context() const { return context_; }
  LoopThread& thread() const { return thread_; }
  LostWrites& lost_writes() { return lost_writes_; }

  // These methods are for users' threads.

  // Runs `work` as the loop's owner. A forked child gets a refusal or an empty value instead.
  template <typename Work>
  auto Run(const Work& work) const {
    if (context_.fork.in_child()) [[unlikely]] {
      using Value = decltype(work());
      if constexpr (std::is_constructible_v<Value, Status>) {
        return Value(ForkGuard::Refusal());
      } else {
        return Value();
      }
    }
    return thread_.driver.Run(work);
  }
  // Runs `work` as the loop's owner once there is room for another call. `crowded` runs as the
  // owner too, and returns the name of a peer whose queue is full, or else an empty string. A
  // callback cannot wait, so it is refused if there is no room.
  template <typename Crowded, typename Work>
  Status WithRoom(const Crowded& crowded, Time deadline, const Work& work) {
    if (context_.fork.in_child()) return ForkGuard::Refusal();
    while (true) {
      const std::string whom = thread_.driver.Run([&] {
        std::string full = crowded();
        if (full.empty()) work();
        return full;
      });
      if (whom.empty()) return {};
      GW_RETURN_IF_ERROR(AwaitRoom([&] { return crowded().empty(); }, whom, deadline));
    }
  }
  // Runs `start(operation)` as the loop's owner. An error that it returns settles the operation.
  // `Record` is the operation's type.
  template <typename Record = Operation, typename Start>
  RequestId Begin(CallOptions& options, const Start& start) {
    if (context_.fork.in_child()) [[unlikely]]
      return Refused();
    return thread_.driver.Run([&] { return BeginAsOwner<Record>(options, start); });
  }
  // Begins an operation once `crowded` shows room, unless `usable` is an error.
  template <typename Crowded, typename Start>
  RequestId BeginWithRoom(CallOptions& options, Status usable, const Crowded& crowded,
                          Time deadline, const Start& start) {
    RequestId id;
    if (usable.ok())
      usable = WithRoom(crowded, deadline, [&] { id = BeginAsOwner(options, start); });
    return usable.ok() ? std::move(id)
                       : Begin(options, [&](const OperationPtr&) { return usable; });
  }
  // Calls `issue`, which returns a RequestId, and waits, unless this thread must not block.
  template <typename Issue>
  Result<Replies> Block(const Issue& issue) {
    GW_RETURN_IF_ERROR(CheckMayBlock());
    return Wait(issue());
  }
  template <typename Start>
  Result<Replies> BeginAndWait(const Start& start) {
    CallOptions options;
    return Block([&] { return Begin(options, start); });
  }
  Result<Replies> Wait(const RequestId& id);
  bool WaitFor(const RequestId& id, Duration timeout);
  void Cancel(const RequestId& id);
  Status CheckMayBlock() const;
  // `done` runs as the loop's owner. Gives kDeadlineExceeded, or kCancelled if it is interrupted.
  Status Await(const std::function<bool()>& done, Time deadline = kNever);

  // These methods are for the loop's owner.

  // Gives the operation its result, unless it has one. On success the replies must have been set.
  void Settle(const OperationPtr& operation, Status status);
  // Stops the operation's work and fails it.
  void Abort(const OperationPtr& operation, const Status& cause);
  // Runs a user's code later, without the loop's lock, and logs what it throws.
  void RunUserCode(Task task);

 private:
  template <typename Record = Operation, typename Start>
  RequestId BeginAsOwner(CallOptions& options, const Start& start) {
    OperationPtr operation = std::allocate_shared_for_overwrite<Record>(Recycler<Record>());
    if (options.callback) {
      operation->callback = std::move(options.callback);
      operation->seen.store(options.callback_handles_failure, std::memory_order_relaxed);
    }
    operation->owner = context_.identity.incarnation;
    operation->operations = this;
    // The node's share of the number makes it unique in the job's logs.
    operation->number = (operation->owner >> 41 << 40) + ++count_;
    if (Status started = start(operation); !started.ok()) Settle(operation, std::move(started));
    return RequestId(std::move(operation));
  }
  void RunCallback(Operation& operation);
  Status AwaitRoom(const std::function<bool()>& has_room, const std::string& whom, Time deadline);
  RequestId Refused() const;
  bool Owns(const RequestId& id) const {
    return id.operation_ != nullptr && id.operation_->owner == context_.identity.incarnation;
  }

  Context& context_;
  LoopThread& thread_;
  uint64_t count_ = 0;  // How many operations have begun.
  LostWrites lost_writes_;
};

// Returns a function with which the loop's owner settles `operation`, with an error or one reply.
std::function<void(Result<Buffer>)> Settler(OperationPtr operation);
// Returns the reply of a call that has exactly one.
Result<Buffer> OnlyReply(Result<Replies> replies);
// These two check a name or a value that goes to the scheduler. `what` names it in the error.
Status CheckName(std::string_view what, std::string_view name);
Status CheckValue(std::string_view what, const Buffer& value);

}  // namespace gradwire::internal
