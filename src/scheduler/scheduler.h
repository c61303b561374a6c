#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cluster/member.h"
#include "scheduler/deadlock_detector.h"
#include "scheduler/directory.h"
#include "scheduler/journal.h"
#include "scheduler/liveness.h"
#include "scheduler/meetings.h"
#include "scheduler/observers.h"
#include "scheduler/placer.h"
#include "scheduler/registrar.h"

namespace gradwire::scheduler {

// Takes a job from its start to its end, and decides what each node's coming or going means.
class Scheduler {
 public:
  template <typename Body>
  using Handler = std::function<void(const Inquiry&, Body&)>;
  enum class Callers : uint8_t { kMembers, kAnyone };

  // `state` comes from a Recovery, and `self` says where the named handlers listen. `listener`
  // hears of each committed change, and last of the end, once the nodes have heard of it.
  Scheduler(rpc::Endpoint& endpoint, const Config& config, State state, cluster::MemberRecord self,
            cluster::MembershipListener listener);

  // Ends the job badly, unless it has ended.
  void Abort(const Status& cause);

  // A later membership will follow these members too.
  void Follow(const cluster::NodeSet& interest);

  // Decides and stores nothing more, as if its process had died.
  void Halt();

  // For the coordinator of the tables, which belongs to a later layer.
  Journal& journal() { return journal_; }
  void SetHost(Meetings::Host host) { meetings_.SetHost(std::move(host)); }
  std::shared_ptr<void> HoldWorkers() const { return registrar_.HoldWorkers(); }
  // With this set, a job whose nodes have all finished ends only with a call of End or Abort. The
  // task runs again and again until then.
  void OnAllFinished(Task task) { all_finished_ = std::move(task); }
  template <typename Body = fb::ItemT>
  void Serve(rpc::Method method, std::type_identity_t<Handler<Body>> handler,
             Callers callers = Callers::kMembers);
  // With this set, a job that fails enters Phase::Saving, and ends only with the call of End.
  void SaveBeforeEnding() { saves_last_ = true; }
  void End(std::string_view note);

 private:
  // scheduler_methods.cc
  void ServeAll();
  Status CheckMember(const rpc::Origin& origin, rpc::Method method) const;
  Buffer DescribeJob();

  void OnAdmitted(NodeId id);
  void OnSilenceChanged(NodeId id, bool silent);
  void OnDeath(NodeId id, const std::string& cause);
  Status Drain(NodeId id);
  bool HasSuccessor(NodeId server, bool silent_too) const;
  void Remove(NodeId id, cluster::Standing standing);
  // Draws the conclusions from a change of `node`, which `what` describes.
  void Review(NodeId node, const std::string& what);
  void ReviewMoves(NodeId node);
  void ReviewWaits();
  void FailJob(const Status& cause, NodeId culprit, bool can_save);
  void EndIfFinished();
  void Tick();
  void Publish(std::optional<Status> end);

  rpc::Endpoint& endpoint_;
  Logger& log_;
  const Config& config_;
  const cluster::MemberRecord self_;
  const cluster::MembershipListener listener_;
  Journal journal_;
  cluster::View& view_;
  Directory directory_;
  Meetings meetings_;
  Placer placer_;
  Liveness liveness_;
  Registrar registrar_;
  DeadlockDetector deadlocks_;
  Observers observers_;
  Task all_finished_;

  const Time began_;
  std::optional<LongWait> start_wait_;
  std::map<NodeId, Time> awaited_since_;
  std::vector<std::pair<Inquiry, NodeId>> drains_;
  const uint64_t recovered_version_;
  cluster::View published_;  // The scheduler's own node follows the job as any other does.
  cluster::NodeSet wanted_;
  bool saves_last_ = false;
  bool over_ = false;
  rpc::Timer tick_timer_;
};

}  // namespace gradwire::scheduler
