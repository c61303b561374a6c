#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>

#include "base/recycler.h"
#include "gradwire/message.h"
#include "node/context.h"
#include "node/lost_writes.h"

namespace gradwire::internal {

// What a RequestId refers to. Until `done`, only the owner of the node's loop touches it.
struct Operation {
  // Most calls have one reply, which needs no vector until someone asks for it.
  void SetReply(size_t index, Buffer&& reply) {
    replies = std::max(replies, index + 1);
    if (index > later_replies.size()) later_replies.resize(index);
    (index == 0 ? first_reply : later_replies[index - 1]) = std::move(reply);
  }
  Result<Replies> result() const;

  uint64_t owner = 0;
  uint64_t number = 0;
  std::function<void(const Result<Replies>&)> callback;
  // Stops the work. It may settle the operation itself, with a fuller error.
  std::function<void(const Status&)> cancel;
  size_t parts = 1;
  size_t parts_left = 1;
  // For a message: its calls, and a reference that lasts until they have ended. A std::function
  // that held these would cost an allocation.
  Operations* operations = nullptr;
  rpc::CallId first_call = 0;
  rpc::CallId last_call = 0;
  std::shared_ptr<Operation> self;
  Status error;
  size_t replies = 0;
  Buffer first_reply;
  Replies later_replies;
  bool writes = false;             // Its failure must reach the program.
  std::atomic<bool> seen = false;  // The program has its result, or will get it by callback.
  bool settled = false;
  std::atomic<bool> done = false;  // Settled, and its callback has run.
};
using OperationPtr = std::shared_ptr<Operation>;

// Users' calls on one loop: how they begin, complete and are waited for.
class Operations {
 public:
  Operations(Context& context, rpc::Driver& driver) : context_(context), driver_(driver) {}

  // Runs `start(operation)` as the loop's owner. An error that it returns settles the operation.
  template <typename Start>
  RequestId Begin(CallOptions& options, const Start& start) {
    if (context_.fork.in_child()) [[unlikely]]
      return Refused();
    return driver_.Run([&] { return BeginAsOwner(options, start); });
  }
  template <typename Start>
  RequestId BeginAsOwner(CallOptions& options, const Start& start) {
    auto operation = std::allocate_shared_for_overwrite<Operation>(Recycler<Operation>());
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
  RequestId Failed(CallOptions& options, const Status& error) {
    return Begin(options, [&](const OperationPtr&) { return error; });
  }
  // For the loop's owner. Only the first counts; on success the replies have been set.
  void Settle(const OperationPtr& operation, Status status);
  void Abort(const OperationPtr& operation, const Status& cause);
  // Has the leader run a user's code, whose exception is logged.
  void RunUserCode(Task task);

  LostWrites& lost_writes() { return lost_writes_; }

  // The rest is for users' threads.
  Result<Replies> Wait(const RequestId& id);
  bool WaitFor(const RequestId& id, Duration timeout);
  void Cancel(const RequestId& id);
  // Starts a call and waits for it, unless this thread must not block.
  template <typename Start>
  Result<Replies> Block(const Start& start) {
    GW_RETURN_IF_ERROR(CheckMayBlock());
    return Wait(start());
  }
  Status CheckMayBlock() const;
  // `done` runs as the loop's owner. Gives kDeadlineExceeded, or kCancelled if it is interrupted.
  Status Await(const std::function<bool()>& done, Time deadline = kNever);
  // For a sender whose queue is full. A callback cannot wait, and is refused.
  Status AwaitRoom(const std::function<bool()>& has_room, const std::string& whom, Time deadline);

 private:
  RequestId Refused() const;
  bool Owns(const RequestId& id) const {
    return id.operation_ != nullptr && id.operation_->owner == context_.identity.incarnation;
  }

  Context& context_;
  rpc::Driver& driver_;
  uint64_t count_ = 0;
  LostWrites lost_writes_;
};

// For the loop's owner: settles `operation` with an error, or with one reply.
std::function<void(Result<Buffer>)> Settler(OperationPtr operation);
// The first reply of a call that has one.
Result<Buffer> OnlyReply(Result<Replies> replies);
Status NoRoom(std::string_view whom);
Status CheckName(std::string_view what, std::string_view name);

}  // namespace gradwire::internal
