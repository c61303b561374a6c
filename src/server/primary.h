#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "base/limits.h"
#include "server/backup_stream.h"
#include "server/capture_writer.h"

namespace gradwire::ps {

// Collects the answers to a request's parts, and replies when the last reference to it is dropped.
// A part that nobody answered, because its primary stepped down, is told to retry.
class PendingReply {
 public:
  PendingReply(rpc::Endpoint& endpoint, const rpc::Origin& origin, size_t parts,
               const Status& unanswered)
      : endpoint_(endpoint), origin_(origin), results_(parts, unanswered) {}
  PendingReply(const PendingReply&) = delete;
  PendingReply& operator=(const PendingReply&) = delete;
  ~PendingReply() { endpoint_.Reply(origin_, PackReply(results_)); }

  // Parts that would make the reply too large are left for a retry.
  void Set(size_t part, Result<Buffer> result) {
    if (bytes_ > 16 * limits::kChunkBytes) return;
    bytes_ += result.ok() ? result->size() : 0;
    results_[part] = std::move(result);
  }

 private:
  rpc::Endpoint& endpoint_;
  const rpc::Origin origin_;
  PartResults results_;
  size_t bytes_ = 0;
};

struct ClientOp {
  Op op;
  std::shared_ptr<PendingReply> reply;
  size_t part;
};

// Orders one partition's writes, for one epoch. It applies each, passes it to the streams, and
// answers only when all that count have it.
class Primary {
 public:
  Primary(LaneContext& lane, Replica& replica);

  uint32_t epoch() const { return epoch_; }
  // Call with each new membership.
  void Update();
  void Submit(ClientOp client);
  void Tick();
  // A stream that a write is waiting for, if any.
  const BackupStream* Laggard() const;

 private:
  struct Uncommitted {
    uint64_t index;
    Status result;
    ClientOp client;
  };

  Op Admit(Op write);
  Status Append(Op op);
  uint64_t Committed() const;
  // Answers whatever can now be answered, and starts whatever is now due.
  void Proceed();
  // A stream that counts and does not have that entry, if any.
  const BackupStream* Lacking(uint64_t index) const;
  Result<Buffer> Read(const Op& op);
  void Answer(ClientOp client, Time since);
  void RetryParked();
  void SendRound();
  void OnRoundAnswered(const Result<rpc::Message>& reply);

  LaneContext& lane_;
  Replica& replica_;
  const uint32_t epoch_;
  std::map<uint64_t, BackupStream> streams_;  // By ticket.
  std::vector<uint32_t> departed_;            // The view's, as of the last update.
  std::deque<Uncommitted> uncommitted_;
  std::vector<std::pair<Time, ClientOp>> parked_;
  // The last entry that may have released a parked read, and the last that they were tried after.
  uint64_t progress_index_;
  uint64_t progress_seen_ = 0;
  CaptureWriter capture_writer_;
  std::pair<uint64_t, Time> hold_seen_;

  // A round's changes may leave only when no failover could change them.
  uint64_t round_index_;
  bool round_sent_ = false;
  rpc::ScopedCall round_call_;
  rpc::Timer round_timer_;
};

}  // namespace gradwire::ps
