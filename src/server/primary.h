#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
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

// Orders one partition's writes, for one epoch. It applies each write, sends it to the backups, and
// answers only when every backup that counts has the write.
class Primary {
 public:
  Primary(LaneContext& lane, Replica& replica) : lane_(lane), replica_(replica) {}

  uint32_t epoch() const { return epoch_; }
  // Call with each new membership.
  void Update();
  void Submit(ClientOp client);
  void Tick();
  // Returns a backup that a write is waiting for, or null.
  const BackupStream* Laggard() const {
    return uncommitted_.empty() ? nullptr : Lacking(uncommitted_.front().index);
  }

 private:
  struct Uncommitted {
    uint64_t index;
    Status result;
    ClientOp client;
  };

  Op Admit(Op write);
  Status Append(Op op);
  // Answers whatever can now be answered, and starts whatever is now due.
  void Proceed();
  // Returns a backup that counts and does not have the log entry `index`, or null.
  const BackupStream* Lacking(uint64_t index) const;
  Result<Buffer> Read(const Op& op);
  void Answer(ClientOp client, Time since);
  void RetryParked();
  void SendRound();
  void OnRoundAnswered(const Result<rpc::Message>& reply);

  LaneContext& lane_;
  Replica& replica_;
  const uint32_t epoch_ = replica_.epoch;
  std::map<uint64_t, BackupStream> streams_;  // The key is the backup's ticket.
  std::vector<uint32_t> departed_;            // View::departed, as of the last Update.
  std::deque<Uncommitted> uncommitted_;  // Writes that wait for the backups, in the log's order.
  std::vector<std::pair<Time, ClientOp>> parked_;  // Each has been kWaiting since its Time.
  // The last log entry that may have released a parked operation, and its value at the last retry.
  uint64_t progress_index_ = replica_.log.last().index;
  uint64_t progress_seen_ = 0;
  CaptureWriter capture_writer_{lane_, replica_.partition, [this] { RetryParked(); }};
  std::pair<uint64_t, Time> hold_seen_;  // The save that holds the steps, and since when.

  // A round is sent only when this log entry is committed, so that no failover changes the round.
  uint64_t round_index_ = replica_.log.last().index;
  bool round_sent_ = false;
  rpc::ScopedCall round_call_;
  rpc::Timer round_timer_{lane_.endpoint.loop()};
};

}  // namespace gradwire::ps
