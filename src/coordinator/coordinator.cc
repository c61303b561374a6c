#include "coordinator/coordinator.h"

#include "cluster/meeting_client.h"
#include "partition/clocks.h"
#include "wire/codec.h"

namespace gradwire::ps {

Coordinator::Coordinator(rpc::Endpoint& endpoint, const Config& config,
                         scheduler::Scheduler& scheduler)
    : endpoint_(endpoint),
      config_(config),
      scheduler_(scheduler),
      view_(scheduler.journal().view()),
      checkpointer_(endpoint, config, scheduler, client_),
      restorer_(scheduler, client_) {
  scheduler_.SetHost([this](const Participants& participants, const Conclude& conclude) {
    ++hosting_;
    // Once the journal has committed, the first membership has come and client_ is set. No worker
    // may join until then, since the last scheduler may have moved only some partitions' steps.
    scheduler_.journal().WhenCommitted(
        [this, participants, conclude, hold = scheduler_.HoldWorkers()] {
          Host(participants, [this, conclude](fb::ConclusionT conclusion) {
            --hosting_;
            conclude(std::move(conclusion));
            TakeOutDropped();
          });
        });
  });
  scheduler_.OnAllFinished([this] { OnAllFinished(); });
}

void Coordinator::OnMembership(const std::shared_ptr<const cluster::Membership>& membership) {
  const cluster::View& view = membership->view;
  if (view.placements.empty()) return;
  if (client_) {
    client_->OnMembership(membership);
  } else {
    client_.emplace(endpoint_, config_, kSchedulerWriter, view.summary.term, membership);
  }
  if (view.summary.phase == cluster::Phase::Ended) {
    client_->Close(cluster::EndCause(view.Failure()));
  } else {
    for (const NodeId id : scheduler_.journal().roster().ChangedSince(
             std::exchange(reviewed_, view_.summary.version))) {
      const cluster::MemberRecord& member = view_.members.at(id);
      if (cluster::Dropped(member)) dropped_.emplace_back(id.rank, member.generation);
    }
    TakeOutDropped();
  }
  checkpointer_.OnPhase(view.summary.phase);
}

// This never overlaps a restore. Otherwise a dropped worker's steps, as read before the switch,
// would be sealed again in the restored model.
void Coordinator::TakeOutDropped() {
  const bool restoring = !scheduler_.journal().state().course.participants.empty();
  if (dropped_.empty() || restoring || std::exchange(taking_out_, true)) return;
  const std::vector<fb::Departure> gone = std::exchange(dropped_, {});
  ReconcileSteps(*client_, view_.layout, {.gone = gone}, [this, gone](const auto& reconciled) {
    taking_out_ = false;
    if (reconciled.status().code() == Code::kDeadlineExceeded)
      dropped_.insert(dropped_.end(), gone.begin(), gone.end());
    if (const Task restore = std::exchange(waiting_restore_, {})) restore();
    TakeOutDropped();
  });
}

std::vector<fb::Departure> Coordinator::Gone() const {
  std::vector<fb::Departure> gone;
  for (const auto& [id, member] : view_.members) {
    if (id.role == Role::kWorker && (member.finished || cluster::Dropped(member)))
      gone.emplace_back(id.rank, member.generation);
  }
  return gone;
}

void Coordinator::Host(const Participants& participants, const Conclude& conclude) {
  switch (participants.front().arrival.purpose) {
    case fb::Purpose::Align:
      return Raise(participants, CatchUpWith::kJob, conclude);
    case fb::Purpose::Merge:
      return Merge(2,
                   [conclude](const Status& merged) { conclude(cluster::ConclusionOf(merged)); });
    case fb::Purpose::Save:
      return HostSave(participants, conclude);
    default:
      // A warm start keeps some rows, so every server group must have all changes to those.
      return Merge(participants.front().arrival.subject.empty() ? 0 : 2,
                   [=, this, hold = scheduler_.HoldWorkers()](const Status& /*merged*/) {
                     HostRestore(participants, conclude);
                   });
  }
}

void Coordinator::HostRestore(const Participants& participants, const Conclude& conclude) {
  if (!taking_out_) return restorer_.Host(participants, conclude);
  // A worker that joined meanwhile would miss the restore.
  waiting_restore_ = [=, this, hold = scheduler_.HoldWorkers()] {
    restorer_.Host(participants, conclude);
  };
}

void Coordinator::HostSave(const Participants& participants, const Conclude& conclude) {
  const std::string folder = participants.front().arrival.subject;
  bool background = false;
  bool incremental = true;
  for (const auto& [node, arrival, in_mid_loop] : participants) {
    const Status own = wire::UnpackStatus(arrival.report->code, arrival.report->error);
    if (!own.ok()) return conclude(cluster::ConclusionOf(own.WithContext(node.ToString())));
    if (arrival.subject != folder) {
      return conclude(cluster::ConclusionOf(
          Fail(Code::kInvalidArgument, "the workers save to different folders, ", folder, " and ",
               arrival.subject, "; give them all the same one")));
    }
    background |= arrival.report->background;
    incremental &= arrival.report->incremental;
  }
  Raise(participants, CatchUpWith::kSynchronousGroup, [=, this](const fb::ConclusionT& raised) {
    if (raised.code != 0) return conclude(raised);
    const auto tell = [conclude, steps = raised.steps](fb::ConclusionT saved) {
      saved.steps = steps;
      conclude(std::move(saved));
    };
    Merge(2, [=, this](const Status& merged) {
      merged.ok() ? checkpointer_.Request(folder, background, incremental, tell)
                  : tell(cluster::ConclusionOf(merged));
    });
  });
}

void Coordinator::Raise(const Participants& participants, CatchUpWith scope, Conclude next) {
  ReconcileOptions options{.gone = Gone(), .scope = scope};
  for (const auto& participant : participants) {
    if (scope == CatchUpWith::kJob || !participant.in_mid_loop)
      options.raised.push_back(participant.node.rank);
  }
  // A worker that joined now would learn a step that is about to change.
  ReconcileSteps(*client_, view_.layout, options,
                 [hold = scheduler_.HoldWorkers(), next = std::move(next)](const auto& reconciled) {
                   fb::ConclusionT conclusion = cluster::ConclusionOf(reconciled.status());
                   if (reconciled.ok()) conclusion.steps = reconciled->steps;
                   next(std::move(conclusion));
                 });
}

// After one round the masters have every change, and after a second so has every group.
void Coordinator::Merge(int rounds_left, Client::Completed next) {
  if (rounds_left == 0 || view_.layout.server_groups == 1) return next({});
  client_->Submit(JobCall(*client_->sharding(), ops::Flush{}),
                  [this, rounds_left, next = std::move(next)](const Status& flushed) {
                    flushed.ok() ? Merge(rounds_left - 1, next) : next(flushed);
                  });
}

void Coordinator::OnAllFinished() {
  if (view_.placements.empty()) return scheduler_.End({});
  if (!client_ || hosting_ > 0 || checkpointer_.has_requests() ||
      std::exchange(checking_end_, true))
    return;
  ReconcileSteps(
      *client_, view_.layout, {.gone = Gone(), .timeout = config_.heartbeat_timeout},
      [this](const Result<ReconciledSteps>& reconciled) {
        checking_end_ = false;
        if (view_.summary.phase != cluster::Phase::Running ||
            !scheduler_.journal().roster().all_finished()) {
          return;
        }
        // Only the servers know whether the last step failed. A job that took no step
        // does not wait long for a silent one.
        if (reconciled.status().code() == Code::kDeadlineExceeded && scheduler_.MayHaveStepped()) {
          return OnAllFinished();
        }
        const fb::FailedStepT* untold =
            reconciled.ok() ? UntoldStep(reconciled->clocks, view_) : nullptr;
        untold != nullptr ? scheduler_.Abort(CauseOf(*untold)) : scheduler_.End({});
      });
}

}  // namespace gradwire::ps
