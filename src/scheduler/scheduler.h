#pragma once

#include <functional>
#include <optional>

#include "cluster/view.h"
#include "scheduler/job_lifecycle.h"
#include "scheduler/observers.h"
#include "scheduler/registrar.h"

namespace gradwire::scheduler {

// Verifies the requests of nodes and operators (see schemas/control.fbs), and routes each to the
// part that serves it. The scheduler and all its parts run on the endpoint's loop.
class Scheduler {
 public:
  template <typename Body>
  using Handler = std::function<void(const Inquiry&, Body&)>;
  // With kMembers, only a current member may call, and a repeated call gets its stored answer.
  enum class Callers : uint8_t { kMembers, kAnyone };

  // `state` comes from a Recovery, and `self` says where the named handlers listen. `listener` is
  // called after each committed change of the view, and last at the end, once the nodes know of it.
  Scheduler(rpc::Endpoint& endpoint, const Config& config, State state, cluster::MemberRecord self,
            cluster::MembershipListener listener);

  // Fails the job with `cause`, unless the job has already failed or ended.
  void Abort(const Status& cause) { job_.FailJob(cause, NodeId{}, true); }
  // Asks that later memberships include the records of `members` too.
  void Follow(const cluster::NodeSet& members);
  // Stops deciding and storing anything, as if the scheduler's process had died.
  void Halt();

  // The rest is for the coordinator of the tables, which belongs to a later layer.
  Journal& journal() { return journal_; }
  void SetHost(Meetings::Host host) { meetings_.SetHost(std::move(host)); }
  std::shared_ptr<void> HoldWorkers() const { return registrar_.HoldWorkers(); }
  // While this is on, no partition is handed over to another primary, which would cancel a save.
  void HoldPrimaries(bool held) { job_.HoldPrimaries(held); }
  // Once all nodes have finished, the job does not end but runs `task` repeatedly, until End or
  // Abort is called.
  void OnAllFinished(Task task) { job_.OnAllFinished(std::move(task)); }
  bool MayHaveStepped() const { return job_.MayHaveStepped(); }
  template <typename Body = fb::ItemT>
  void Serve(rpc::Method method, std::type_identity_t<Handler<Body>> handler,
             Callers callers = Callers::kMembers);
  // Makes a failing job enter Phase::Saving, if it can still be saved, and stay there until End.
  void SaveBeforeEnding() { job_.SaveBeforeEnding(); }
  // Ends the job. A `note` is appended to the text of the job's failure.
  void End(std::string_view note) { job_.End(note); }

 private:
  template <typename Body = fb::ItemT>
  void ServeAnyone(rpc::Method method, std::type_identity_t<Handler<Body>> handler) {
    Serve<Body>(method, std::move(handler), Callers::kAnyone);
  }
  void ServeAll();
  Status CheckMember(const rpc::Origin& origin, rpc::Method method) const;
  Buffer DescribeJob();
  Buffer DescribeForReader(uint64_t version);
  void Tick();
  // Passes the committed changes on to held heartbeats, observers and the listener.
  void Publish(std::optional<Status> end);

  rpc::Endpoint& endpoint_;
  Logger& log_ = endpoint_.world().log;
  const Config& config_;
  const cluster::MemberRecord self_;
  const cluster::MembershipListener listener_;
  Journal journal_;
  cluster::View& view_ = journal_.view();
  Directory directory_{journal_};
  Meetings meetings_;
  Liveness liveness_;
  Registrar registrar_;
  Observers observers_{config_, journal_, liveness_};
  JobLifecycle job_{endpoint_, config_, journal_, directory_, meetings_, liveness_};

  const uint64_t recovered_version_ = view_.summary.version;  // Events up to here are not news.
  cluster::View published_;  // The listener's view, which has only some members, like any node's.
  cluster::NodeSet wanted_;  // The members that Follow has asked for and published_ lacks.
  bool halted_ = false;
  rpc::Timer tick_timer_{endpoint_.loop()};
};

}  // namespace gradwire::scheduler
