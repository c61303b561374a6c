// The two ends of a call: what a sender holds, and what a handler receives.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

namespace internal {
struct Operation;
class Operations;
struct ReceivedRequest;
}  // namespace internal

// One reply for each target, in the order of the targets. Table calls have none.
using Replies = std::vector<Buffer>;

// Names an asynchronous call. The call's result is kept for as long as a copy of its id exists and
// no longer, so an id that nobody waits for can simply be dropped. That does not cancel the call.
class RequestId {
 public:
  RequestId() = default;

  // The call's number in the logs, or 0 for an id that no call returned.
  uint64_t number() const;

 private:
  friend class internal::Operations;
  explicit RequestId(std::shared_ptr<internal::Operation> operation)
      : operation_(std::move(operation)) {}

  std::shared_ptr<internal::Operation> operation_;
};

struct CallOptions {
  // Default: `message_timeout` for a message and `table_timeout` for a table call.
  std::optional<Duration> timeout;
  // Runs once, after the call has completed and before Wait returns. See Node for its thread.
  std::function<void(const Result<Replies>&)> callback;
  // Whether the callback deals with a failure. If false, a failed write is reported as table.h
  // describes for a write that nobody waited for.
  bool callback_handles_failure = true;
};

// The name under which a route is registered.
struct ActorId {
  std::string name;
};

struct Message {
  NodeId target;
  Buffer payload;
};

// A message that awaits its answer. Keep a copy to answer later, from any thread. Only the first
// answer counts, and dropping the last copy unanswered fails the sender's call.
class Request {
 public:
  NodeId sender() const;
  // Copy the Buffer to keep the bytes after the last copy of the request is gone.
  const Buffer& payload() const;
  // Reply and Fail do not wait. They do nothing once the sender has given up or this node stopped.
  void Reply(Buffer payload = {}) const;
  // The sender's call fails with the error's code, and its message prefixed by this node's name.
  void Fail(const Status& error) const;

 private:
  friend struct internal::ReceivedRequest;
  explicit Request(std::shared_ptr<internal::ReceivedRequest> state) : state_(std::move(state)) {}

  std::shared_ptr<internal::ReceivedRequest> state_;
};

// An exception fails the request with kInternal.
using Handler = std::function<void(Request)>;

}  // namespace gradwire
