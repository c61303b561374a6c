#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "scheduler/deadlock_detector.h"
#include "scheduler/directory.h"
#include "scheduler/placer.h"

namespace gradwire::scheduler {

// Takes a job through its phases, and decides what follows when a node joins, dies or leaves.
class JobLifecycle {
 public:
  JobLifecycle(rpc::Endpoint& endpoint, const Config& config, Journal& journal,
               Directory& directory, Meetings& meetings, Liveness& liveness);

  void OnAdmitted(NodeId id);
  void OnSilenceChanged(NodeId id, bool silent);
  void OnDeath(NodeId id, const std::string& cause);
  void OnFinish(const Inquiry& call, const fb::ItemT& item);
  void OnLeave(const Inquiry& call, const fb::ItemT& item);
  void OnDrain(const Inquiry& call, const fb::ItemT& item);
  void OnCopyReport(const Inquiry& call, const fb::CopyReportT& report);
  // Enforces the time limits on the start, on a worker's restart and on a deadlock.
  void Tick(Time now);

  // Only a job's first failure counts. `can_save` says whether a last checkpoint is possible.
  void FailJob(const Status& cause, NodeId culprit, bool can_save);
  // These four are described in Scheduler.
  void End(std::string_view note);
  void HoldPrimaries(bool held);
  void OnAllFinished(Task task) { all_finished_ = std::move(task); }
  // Whether a worker that has finished may have called Step.
  bool MayHaveStepped() const { return stepped_ || view_.summary.term > 1; }
  void SaveBeforeEnding() { saves_last_ = true; }

 private:
  // Begins to move a server's partitions to the other servers of its group.
  Status Drain(NodeId id);
  int CountSuccessors(NodeId server, bool silent_too) const;
  void Remove(NodeId id, cluster::Standing standing);
  // Updates placements and meetings after `node` has changed. `what` is a verb, such as "joined".
  void Review(NodeId node, const std::string& what);
  // Lets drained servers leave, and announces when partitions begin or cease to move.
  void ReviewMoves(NodeId node);
  void ResumeMoves();
  void ReviewWaits();
  void EndIfFinished();

  rpc::Endpoint& endpoint_;
  Logger& log_ = endpoint_.world().log;
  const Config& config_;
  Journal& journal_;
  cluster::View& view_ = journal_.view();
  Directory& directory_;
  Meetings& meetings_;
  Liveness& liveness_;
  Placer placer_{journal_, log_};
  DeadlockDetector deadlocks_{view_, meetings_, liveness_};
  Task all_finished_;
  bool stepped_ = false;  // A worker that has finished in this term had called Step.
  bool saves_last_ = false;

  const Time began_ = endpoint_.loop().Now();
  std::optional<LongWait> start_wait_;    // Set exactly while the job is in Phase::Starting.
  std::map<NodeId, Time> awaited_since_;  // When the wait for each dead worker's restart began.
  std::vector<std::pair<Inquiry, NodeId>> drains_;  // Drain calls, held until the next Tick.
};

}  // namespace gradwire::scheduler
