#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "client/lane_queue.h"
#include "client/request_writer.h"
#include "cluster/view.h"

namespace gradwire::ps {

// Takes table calls to the partitions' primaries, each table's in order, and retries until each
// call has its answer. The client orders and completes the calls, and a LaneQueue for each lane
// sends their pieces.
class Client final : private LaneQueue::Owner {
 public:
  using Completed = std::function<void(Status)>;

  // `membership` must be that of a job that has started.
  Client(rpc::Endpoint& endpoint, const Config& config, int writer, uint32_t generation,
         std::shared_ptr<const cluster::Membership> membership);

  void OnMembership(std::shared_ptr<const cluster::Membership> membership);
  const std::shared_ptr<const Sharding>& sharding() const { return sharding_; }

  // Returns the call's id. `completed` never runs inside Submit. A Step, an Idle and a Measure take
  // effect only when the calls before them have.
  uint64_t Submit(TableCall request, Completed completed);
  // This form is for a caller that has the call's record inside one of its own.
  uint64_t Submit(std::shared_ptr<PendingCall> call);
  // How much of a payload is worth packing at a time.
  size_t request_bytes() const { return lane_of_[sharding_->first()]->request_bytes(); }
  // Sends the pieces in the first `bytes` of a call that has a packer, unless the call has ended.
  void OnPacked(uint64_t id, size_t bytes);
  // Completes the call with `cause`. A Step still goes ahead, since later calls count on it, and so
  // does a staged write that has begun to go out, since a step holds all of a write or none.
  void Cancel(uint64_t id, const Status& cause);
  // `drained` runs when the calls so far have completed, apart from reads that wait for other
  // workers' steps. Those workers may be waiting for this one.
  uint64_t Drain(Completed drained);
  // Pause is like Drain, but waits for every read, and holds later calls back until Unpause. Those
  // calls are then made from `step` on or, without one, in the step that they were submitted in.
  uint64_t Pause(Completed drained);
  void Unpause(std::optional<uint64_t> step);
  // Tells the partitions that the program has heard of the failed steps below `steps`.
  void Hear(uint64_t steps);
  // Fails every pending and every later call.
  void Close(const Status& cause);

  bool idle() const { return calls_.empty(); }
  // When the oldest pending call began, or kNever.
  Time busy_since() const { return calls_.empty() ? kNever : calls_.begin()->second->began; }
  uint64_t pending_bytes() const { return pending_bytes_; }
  uint64_t step() const { return step_; }
  void SetStep(uint64_t step);
  // Whether a write has been staged since the last Step.
  bool step_open() const { return !staged_.empty(); }

 private:
  using After = PendingCall::After;
  using Ahead = PendingCall::Ahead;
  using Run = LaneQueue::Run;
  struct Staged {
    uint64_t calls = 0;
    uint64_t bytes = 0;
  };

  uint64_t AddFlush(Completed drained, After after);
  uint64_t Add(std::shared_ptr<PendingCall> record, After after);
  Status CountStaged(const TableCall& request, uint64_t bytes);
  void ArmDeadline(uint64_t id, PendingCall& call);
  void OnDeadline(uint64_t id);
  // Queues and sends the calls that need not wait for earlier calls any longer.
  void Release();
  // Whether a Step may go with the calls before it, and need not wait for their answers.
  bool MayStepAhead(PendingCalls::const_iterator step) const;
  // Queues the call's unsent pieces from `from_bytes` on that are packed: those for the lane
  // `only`, or all if that is null.
  void Enqueue(uint64_t id, const LaneQueue* only, size_t from_bytes = 0);
  void Refill(LaneQueue& lane) override;
  const PendingCall* CallOf(const Run& run) override;
  rpc::Message BuildRequest(std::span<const Run> runs) override;
  void OnReply(LaneQueue& lane, std::span<const Run> runs,
               const Result<rpc::Message>& reply) override;
  // Takes a piece's result. Returns kRetry or kWaiting if the piece must be sent again.
  Code TakeResult(uint64_t id, PendingCall& call, size_t piece, const Result<Buffer>& result,
                  const LaneQueue& lane);
  void OnStepAhead(uint64_t id, PendingCall& call, std::span<const Result<Buffer>> results,
                   const LaneQueue& lane);
  // Ends a call that has all its answers.
  void Conclude(uint64_t id);
  void NoteWaiting(uint64_t id, std::string_view waits_for);
  void FinishPiece(PendingCall& call, size_t piece, const Status& result);
  void Retract(uint64_t id);
  // An ok `cause` means that every piece has its answer.
  void Complete(uint64_t id, const Status& cause);
  // Names the server that has yet to answer the call's first unfinished piece.
  std::string OwedBy(const PendingCall& call) const;
  void LogOldestWait();

  rpc::Endpoint& endpoint_;
  const Config& config_;
  const int writer_;
  RequestWriter requests_;
  std::shared_ptr<const cluster::Membership> membership_;
  std::shared_ptr<const Sharding> sharding_;
  Status closed_;

  PendingCalls calls_;
  uint64_t last_id_ = 0;
  uint64_t released_ = 0;  // The last call that has been queued. released_ <= last_id_.
  uint64_t paused_after_ = UINT64_MAX;
  uint64_t pending_bytes_ = 0;
  uint64_t step_ = 0;
  uint64_t heard_ = 0;                     // The program knows of every failed step below this.
  PooledMap<uint64_t, Staged> staged_;     // The writes since the last Step, by table.
  uint64_t overdue_at_ = 256;              // This many staged writes on one table bring a warning.
  Time last_waiting_reply_ = Time::min();  // When a server last said what a call waits for.

  std::map<std::pair<uint64_t, uint16_t>, LaneQueue> lanes_;  // The key is incarnation and port.
  std::vector<LaneQueue*> lane_of_;  // The lane of each partition's primary. It points into lanes_.
  // This is the lane that has every partition, if one has and there are no backups.
  LaneQueue* sole_lane_ = nullptr;

  uint64_t blocked_call_ = 0;  // The call that Stats::blocker is about.
  uint64_t waiting_call_ = 0;  // The call that wait_ is about.
  std::optional<LongWait> wait_;
  rpc::Timer wait_timer_{endpoint_.loop()};
};

}  // namespace gradwire::ps
