#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "rpc/scoped_call.h"
#include "server/backup_stream.h"
#include "server/capture_writer.h"
#include "server/pending_reply.h"

namespace gradwire::ps {

// Orders one partition's writes, for one epoch. It applies each write, sends it to the backups, and
// answers only when every backup that counts has the write.
//
// A backup may have writes of the last primary that this one lacks. So a new primary makes no write
// until it has heard from each backup that counts, and first takes such writes over.
class Primary {
 public:
  Primary(LaneContext& lane, Replica& replica) : lane_(lane), replica_(replica) {}

  uint32_t epoch() const { return epoch_; }
  // Call with each new membership.
  void Update();
  void Submit(ClientOp&& client, const store::FoundRows& found);
  bool MayStepAhead(const Op& step) const {
    return open_ && streams_.empty() && replica_.state->MayStepAhead(step);
  }
  // MayStepAhead must be true for every part of that StepAhead, in all its partitions.
  void StepAhead(ClientOp&& client);
  void Tick();
  // Returns a backup that a write is waiting for, or null.
  const BackupStream* Laggard() const;

 private:
  struct Uncommitted {
    uint64_t index;
    std::optional<Result<Buffer>> answer;  // If this is unset, the answer is read at the commit.
    ClientOp client;
  };

  // Returns a backup that counts and has yet to say where it is, or null.
  const BackupStream* Unheard() const;
  void TakeOver(Appends ahead);
  void Open();
  void AppendDepartures();
  // Returns kWaiting if the write would keep too much in memory for a backup or for a checkpoint.
  std::optional<Status> WaitForRoom(const Op& write) const;
  // Returns the operation that takes a write's place if there is no memory for the write.
  std::optional<Op> RefusalOf(const Op& write);
  Status Append(Op& op, const store::FoundRows& found = {});
  void AppendOwn(Op op) { std::ignore = Append(op); }
  // Answers a write as soon as the backups have the log as it is now.
  void Commit(ClientOp&& client, Status result);
  void AnswerWrite(Uncommitted&& write);
  // Answers whatever can now be answered, and starts whatever is now due.
  void Proceed();
  // Returns a backup that counts and does not have the log entry `index`, or null.
  const BackupStream* Lacking(uint64_t index) const;
  Result<Buffer> Read(const Op& op, const Prepared& prepared);
  void Answer(ClientOp&& client, Time since, const store::FoundRows& found = {});
  void RetryParked();
  void SendRound();
  void OnRoundAnswered(const Result<rpc::Message>& reply);

  LaneContext& lane_;
  Replica& replica_;
  const uint32_t epoch_ = replica_.epoch;
  std::map<uint64_t, BackupStream> streams_;  // The key is the backup's ticket.
  bool open_ = false;                         // It has heard from its backups, and makes writes.
  PooledVector<ClientOp> early_;              // The writes that came before that.
  Time time_zero_{};  // When the partition's clock would have shown 0, by the lane's clock.
  std::vector<uint32_t> departed_;        // View::departed, as of the last Update.
  PooledDeque<Uncommitted> uncommitted_;  // Writes that wait for the backups, in the log's order.
  PooledVector<std::pair<Time, ClientOp>> parked_;  // Each has been kWaiting since its Time.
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
