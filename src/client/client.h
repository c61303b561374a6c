#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "client/table_call.h"
#include "cluster/view.h"
#include "rpc/endpoint.h"
#include "rpc/window.h"

namespace gradwire::ps {

// Takes table calls to the partitions' primaries, each table's in order, and retries until each has
// its answer. After any trouble with a lane it sends again, from the oldest, all that the lane has
// not answered: the partitions recognize what they have already applied.
class Client {
 public:
  using Completed = std::function<void(Status)>;

  // `membership` is of a job that has started.
  Client(rpc::Endpoint& endpoint, const Config& config, int writer, uint32_t generation,
         std::shared_ptr<const cluster::Membership> membership);

  void OnMembership(std::shared_ptr<const cluster::Membership> membership);
  const std::shared_ptr<const Sharding>& sharding() const { return sharding_; }

  // `completed` never runs inside this call. A Step, an Idle and a Measure wait for the calls
  // before them.
  uint64_t Submit(TableCall request, Completed completed);
  // Completes the call with `cause`. A Step still goes ahead, since later calls count on it, and so
  // does a staged write that has begun to go out, since a step holds all of it or none.
  void Cancel(uint64_t id, const Status& cause);
  // `drained` runs when the calls so far have completed, apart from reads that wait for other
  // workers' steps. Those workers may be waiting for this one.
  uint64_t Drain(Completed drained);
  // Likewise, with every read, and later calls wait for Unpause. They are then made in `step`, or
  // if there is none, in the step that they were submitted in.
  uint64_t Pause(Completed drained);
  void Unpause(std::optional<uint64_t> step);
  // The program is being told of the failed steps below `steps`.
  void Hear(uint64_t steps);
  // Fails every call, now and later.
  void Close(const Status& cause);

  bool idle() const { return calls_.empty(); }
  uint64_t pending_bytes() const { return pending_bytes_; }
  uint64_t step() const { return step_; }
  void SetStep(uint64_t step);
  // Something has been staged since the last Step.
  bool step_open() const { return !staged_.empty(); }

 private:
  // The earlier calls that must have completed before a call is sent.
  enum class After : uint8_t { kNone, kAllButWaitingReads, kAll };

  // A piece is numbered when it is first sent, so that calls on different tables may pass each
  // other.
  struct PieceState {
    uint64_t sequence = 0;  // As in fb::Part.
    uint64_t sent = 0;      // Its place among all first sends, or 0.
    bool done = false;
  };
  struct Call {
    bool retracting() const { return !retracted.empty(); }

    explicit Call(rpc::Loop& loop) : began(loop.Now()), deadline(loop) {}

    TableCall request;
    Completed completed;
    Time began;
    rpc::Timer deadline;
    uint64_t step = 0;
    uint64_t weight = 0;
    std::vector<PieceState> states;
    // Each piece's first sequence number, once the pieces are being sent again to take them back.
    std::vector<uint64_t> retracted;
    size_t pieces_left = 0;
    bool applied_some = false;
    Status error;
    std::string waits_for;
    After after = After::kNone;
    bool abandoned = false;  // It goes on although its caller has been told that it failed.
    std::optional<fb::FailedStepT> failed_step;  // As a partition has reported to it.
  };
  struct Staged {
    uint64_t calls = 0;
    uint64_t bytes = 0;
  };
  // Some of one call's pieces, all for one lane.
  struct Run {
    uint64_t call;
    size_t begin;
    size_t end;
  };
  struct Attempt {
    Run run;
    uint64_t weight;
    rpc::ScopedCall call;
  };
  struct Route {
    Route(rpc::Loop& loop, rpc::Peer lane) : peer(std::move(lane)), pause_timer(loop) {}

    const rpc::Peer peer;
    std::deque<Run> queue;
    std::map<uint64_t, Attempt> attempts;
    rpc::Window window;  // Replies count too, so that it never asks for more than it has room for.
    bool may_pass = false;
    int failures = 0;
    int timeouts = 0;
    bool paused = false;
    rpc::Timer pause_timer;
  };
  struct Sequences {
    void Finish(uint64_t sequence);

    uint64_t next = 1;
    uint64_t watermark = 1;
    uint64_t acknowledged = 0;
    std::set<uint64_t> finished_early;
  };

  // client.cc: calls.
  // The server that has yet to answer the first piece.
  std::string OwedBy(const Call& call) const;
  uint64_t Add(TableCall request, Completed completed, After after);
  Status CountStaged(const TableCall& request, uint64_t bytes);
  static Status TakeFailure(Call& call, std::string_view packed);
  void NoteExcuse(uint64_t id, std::string_view waits_for);
  void ArmDeadline(uint64_t id, Time from);
  void Release();
  void FinishPiece(Call& call, size_t piece, const Status& result);
  void Complete(uint64_t id, const Status& cause);
  void LogOldestWait();

  // client_routes.cc: lanes.
  void Enqueue(uint64_t id, const Route* only);
  static void Enqueue(Route& route, uint64_t id, size_t piece);
  void EnqueueAgain(Route& route);
  std::deque<Run>::iterator NextRun(Route& route);
  void Pump(Route& route);
  void Send(Route& route, const Run& run, uint64_t weight);
  void OnReply(Route& route, uint64_t attempt, const Result<rpc::Message>& reply);
  void Retract(uint64_t id);
  void StartOver(Route& route, Duration pause);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  const int writer_;
  const uint32_t generation_;
  std::shared_ptr<const cluster::Membership> membership_;
  std::shared_ptr<const Sharding> sharding_;
  Status closed_;

  std::map<uint64_t, Call> calls_;
  uint64_t last_id_ = 0;
  uint64_t released_ = 0;  // Later calls wait behind a Step.
  uint64_t paused_after_ = UINT64_MAX;
  uint64_t pending_bytes_ = 0;
  uint64_t step_ = 0;
  uint64_t heard_ = 0;                 // As in fb::RankClock.
  std::map<uint64_t, Staged> staged_;  // Since the last Step, by table.
  uint64_t overdue_at_ = 256;          // So many on one table are worth a warning.
  Time last_excuse_ = Time::min();     // When a server last said what it waits for.
  std::vector<Sequences> sequences_;

  std::map<std::pair<uint64_t, uint16_t>, Route> routes_;  // By incarnation and port.
  std::vector<Route*> route_of_;                           // By partition.
  uint64_t last_attempt_ = 0;
  uint64_t pieces_sent_ = 0;
  std::vector<fb::Part> parts_;

  uint64_t blocked_call_ = 0;  // The one that Stats::blocker is about.
  uint64_t waiting_call_ = 0;
  std::optional<LongWait> wait_;
  rpc::Timer wait_timer_;
};

}  // namespace gradwire::ps
