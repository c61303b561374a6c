#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <string>

#include "rpc/scoped_call.h"

namespace gradwire::cluster {

// A node sends a heartbeat this often, and the scheduler holds no request for much longer.
constexpr Duration HeartbeatInterval(Duration heartbeat_timeout) { return heartbeat_timeout / 10; }
// The longest that a stall of a process counts for on its RunningClock. The upper bound keeps this
// small beside limits that do not grow with the heartbeat. The lower bound lets idle loops sleep.
constexpr Duration LongestStall(Duration heartbeat_timeout) {
  return std::clamp<Duration>(2 * HeartbeatInterval(heartbeat_timeout),
                              std::chrono::milliseconds(20), std::chrono::seconds(1));
}

// A request's head lists at most this many of the oldest pending calls. The scheduler can then
// forget the answers to later calls that are complete, even while an old call stays pending.
inline constexpr size_t kListedCalls = 64;

struct Question {
  rpc::Method method;
  Buffer body;
  std::string what;  // The kind of wait, such as "barrier", for logs and errors.
  std::string name;  // What is waited for, such as the barrier's name. It may be empty.
  Duration timeout = Duration::max();
  bool patient = false;  // The timeout starts again whenever the scheduler says "ask again".
  bool needs_scheduler = false;  // The question fails if the scheduler's port is closed.
};

// Sends questions to the scheduler, and retries each until it is answered. Each takes effect once.
class SchedulerClient {
 public:
  using Answered = std::function<void(Result<Buffer>)>;

  SchedulerClient(rpc::Endpoint& endpoint, Address scheduler, Duration heartbeat_timeout);

  const rpc::Peer& scheduler() const { return scheduler_; }
  // Returns the question's id. `answered` runs once, and never inside this call.
  uint64_t Ask(const Question& question, Answered answered);
  // Completes the question with `cause`, and takes the node out of any barrier that it entered.
  void Cancel(uint64_t id, const Status& cause);
  // Fails every question, now and later.
  void Close(const Status& cause);
  // The packed fb::CallHead for the call `id`. An id of 0 is for a request that is never repeated.
  rpc::Head Head(uint64_t id = 0) const;

 private:
  struct Pending {
    Pending(rpc::Endpoint& endpoint, const Question& asked);

    Question question;
    Answered answered;
    std::string waits_for;  // Whom the scheduler last said it waits for, or the last error.
    LongWait wait;
    rpc::Timer deadline;
    rpc::Timer retry;
    rpc::ScopedCall attempt;
  };

  void ArmDeadline(uint64_t id);
  void Attempt(uint64_t id);
  void CheckSchedulerThere(uint64_t id);
  void OnAttempt(uint64_t id, Result<rpc::Message> reply);
  void Complete(uint64_t id, Result<Buffer> result);

  rpc::Endpoint& endpoint_;
  const rpc::Peer scheduler_;
  const Duration heartbeat_timeout_;
  std::map<uint64_t, Pending> pending_;
  uint64_t last_id_ = 0;
  int refused_handshakes_ = 0;  // Consecutive ones, before the scheduler has ever answered.
  bool ever_answered_ = false;
  Status closed_;  // Ok until Close is called, and then the cause.
};

}  // namespace gradwire::cluster
