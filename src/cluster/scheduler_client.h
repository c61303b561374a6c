#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "rpc/endpoint.h"

namespace gradwire::cluster {

// A node sends a heartbeat this often, and the scheduler holds no request for much longer.
constexpr Duration HeartbeatInterval(Duration heartbeat_timeout) { return heartbeat_timeout / 10; }
// The most that a stall of a process counts for on its RunningClock. The upper bound keeps that
// small beside limits that do not grow with the heartbeat, and the lower one lets idle loops sleep.
constexpr Duration LongestStall(Duration heartbeat_timeout) {
  return std::clamp<Duration>(2 * HeartbeatInterval(heartbeat_timeout),
                              std::chrono::milliseconds(20), std::chrono::seconds(1));
}

// A call names this many of the oldest that are pending, so that the scheduler can forget the
// answers that came after them.
inline constexpr size_t kListedCalls = 64;

struct Question {
  rpc::Method method;
  Buffer body;
  // What the log calls a long wait for the answer.
  std::string what;
  std::string name;
  Duration timeout = Duration::max();
  bool patient = false;  // The timeout starts again whenever the scheduler says "ask again".
  bool needs_scheduler = false;  // It fails as soon as the scheduler's port refuses connections.
};

// Asks the scheduler, again and again, until it answers. Each question takes effect once.
class SchedulerClient {
 public:
  using Answered = std::function<void(Result<Buffer>)>;

  SchedulerClient(rpc::Endpoint& endpoint, Address scheduler, Duration heartbeat_timeout);

  const rpc::Peer& scheduler() const { return scheduler_; }
  // `answered` never runs inside this call.
  uint64_t Ask(const Question& question, Answered answered);
  // Completes the question with `cause`, and takes the node out of any barrier that it entered.
  void Cancel(uint64_t id, const Status& cause);
  // Fails every question, now and later.
  void Close(const Status& cause);
  // The head of a request that is never repeated.
  std::string Head(uint64_t id = 0) const;

 private:
  struct Pending {
    Pending(rpc::Endpoint& endpoint, const Question& asked);

    Question question;
    Answered answered;
    std::string waits_for;  // The scheduler's last word, or the last error.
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
  int refused_handshakes_ = 0;
  bool ever_answered_ = false;
  Status closed_;
};

}  // namespace gradwire::cluster
