#include "scheduler/job_lifecycle.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::scheduler {

using cluster::MemberRecord;
using cluster::Phase;
using cluster::Standing;

JobLifecycle::JobLifecycle(rpc::Endpoint& endpoint, const Config& config, Journal& journal,
                           Directory& directory, Meetings& meetings, Liveness& liveness)
    : endpoint_(endpoint),
      config_(config),
      journal_(journal),
      directory_(directory),
      meetings_(meetings),
      liveness_(liveness) {
  if (view_.summary.phase == Phase::Starting) {
    start_wait_.emplace(log_, "start", "", began_).ExpectSlowStart(config.start_timeout);
  }
}

void JobLifecycle::OnAdmitted(NodeId id) {
  const MemberRecord& member = view_.members.at(id);
  log_.Info("node_joined", {{"peer", id},
                            {"generation", member.generation},
                            {"host", member.hostname},
                            {"pid", member.pid},
                            {"address", cluster::InboxOf(member).address.ToString()}});
  liveness_.Watch(id);
  const bool returned = awaited_since_.erase(id) > 0;
  if (view_.summary.phase == Phase::Starting) {
    if (!journal_.roster().missing().empty()) return;
    start_wait_.reset();
    view_.summary.phase = Phase::Running;
    journal_.ChangeView();
    placer_.PlaceAll();
    log_.Info("job_started");
  } else if (id.role == Role::kWorker && !returned) {
    journal_.AddEvent(EventKind::kScalingBegun, id);
    journal_.AddEvent(EventKind::kScalingDone, id);
  }
  Review(id, "joined");
}

void JobLifecycle::OnSilenceChanged(NodeId id, bool silent) {
  journal_.ChangeMember(id, [silent](MemberRecord& member) { member.silent = silent; });
  if (silent) {
    log_.Warn("node_silent", {{"peer", id}, {"for", config_.heartbeat_timeout}});
    journal_.AddEvent(EventKind::kNodeTimeout, id);
  } else {
    log_.Info("node_back", {{"peer", id}});
  }
  Review(id, "fell silent");
}

void JobLifecycle::OnDeath(NodeId id, const std::string& cause) {
  const MemberRecord& member = view_.members.at(id);
  if (!cluster::Belongs(member)) return;
  const Phase phase = view_.summary.phase;
  const bool worker = id.role == Role::kWorker;
  if (phase == Phase::Ended || (worker && phase == Phase::Saving))
    return Remove(id, Standing::Dead);
  if (worker && member.finished) return Remove(id, Standing::Left);

  const WorkerLoss policy = config_.on_worker_loss;
  const bool awaited = worker && policy == WorkerLoss::kWait && cluster::Present(member);
  log_.Warn("node_died", {{"peer", id},
                          {"host", member.hostname},
                          {"pid", member.pid},
                          {"cause", cause},
                          {"awaited", awaited ? "true" : "false"}});
  journal_.AddEvent(EventKind::kNodeTimeout, id);
  const std::string what = StrCat("on ", member.hostname, " died (", cause, ")");
  const bool others = journal_.roster().belonging(Role::kWorker) > 1;
  if (phase == Phase::Starting ? policy != WorkerLoss::kFail : !worker) {
    Remove(id, Standing::Dead);
  } else if (awaited) {
    Remove(id, Standing::Awaited);
  } else if (worker && policy == WorkerLoss::kDrop && others) {
    Remove(id, Standing::Left);
  } else {
    Remove(id, Standing::Dead);
    FailJob(Fail(Code::kAborted, id, " ", what), id, true);
  }
  Review(id, what);
}

void JobLifecycle::OnFinish(const Inquiry& call, const fb::ItemT& item) {
  stepped_ |= item.number > 0;
  journal_.ChangeMember(call.node(), [](MemberRecord& member) { member.finished = true; });
  log_.Info("node_finished", {{"peer", call.node()}});
  Review(call.node(), "finished");
  liveness_.OnFinished(call.node());
  journal_.Answer(call, Buffer());
}

void JobLifecycle::OnLeave(const Inquiry& call, const fb::ItemT& item) {
  stepped_ |= item.number > 0;
  const NodeId id = call.node();
  if (id.role == Role::kWorker) {
    log_.Info("node_left", {{"peer", id}});
    journal_.ChangeMember(id, [](MemberRecord& member) { member.finished = true; });
    Remove(id, Standing::Left);
    journal_.AddEvent(EventKind::kScalingBegun, id);
    journal_.AddEvent(EventKind::kScalingDone, id);
    Review(id, "left");
  } else if (const Status drained = Drain(id); drained.code() == Code::kFailedPrecondition) {
    FailJob(Fail(Code::kAborted, id, " was told to stop, and ", drained.message()), id, true);
  }
  journal_.Answer(call, Buffer());
}

// The operator is told to ask again until the server has left.
void JobLifecycle::OnDrain(const Inquiry& call, const fb::ItemT& item) {
  const NodeId id = wire::UnpackNode(item.node);
  const MemberRecord* member = view_.Find(id);
  if (id.role == Role::kServer && member != nullptr && member->standing == Standing::Left) {
    return journal_.Reply(call, Buffer());
  }
  if (view_.summary.phase > Phase::Running) {
    return journal_.Reply(call, cluster::EndCause(view_.Failure()));
  }
  if (const Status begun = Drain(id); !begun.ok()) return journal_.Reply(call, begun);
  drains_.emplace_back(call, id);
}

void JobLifecycle::OnCopyReport(const Inquiry& call, const fb::CopyReportT& report) {
  if (report.stranded) {
    const NodeId id = call.node();
    FailJob(Fail(Code::kAborted, id,
                 " was told to stop, and the other servers have no memory for its partitions; give "
                 "the servers more memory, or add one before stopping another"),
            id, true);
  } else {
    placer_.OnReport(report);
  }
  ReviewMoves(call.node());
  ReviewWaits();
  journal_.Reply(call, Buffer());
}

Status JobLifecycle::Drain(NodeId id) {
  const MemberRecord* member = view_.Find(id);
  if (id.role != Role::kServer || member == nullptr || !cluster::Present(*member)) {
    return Fail(Code::kNotFound, "the job has no running server ", id);
  }
  if (member->standing == Standing::Draining) return {};
  const int successors = CountSuccessors(id, /*silent_too=*/false);
  if (view_.summary.phase != Phase::Running || (successors == 0 && placer_.Holds(id.rank))) {
    return Fail(Code::kFailedPrecondition, "no other server can take the partitions of ", id);
  }
  log_.Info("drain", {{"peer", id}});
  if (const int replicas = view_.layout.replicas; successors < replicas)
    log_.Warn("too_few_servers", {{"peer", id}, {"copies", successors}, {"replicas", replicas}});
  journal_.ChangeMember(id, [](MemberRecord& server) { server.standing = Standing::Draining; });
  Review(id, "is leaving");
  return {};
}

int JobLifecycle::CountSuccessors(NodeId server, bool silent_too) const {
  const auto succeeds = [&](NodeId id) {
    const MemberRecord& other = view_.members.at(id);
    return id != server && other.group == view_.members.at(server).group &&
           other.standing == Standing::Active && (silent_too || !other.silent);
  };
  return static_cast<int>(std::ranges::count_if(view_.Nodes(Role::kServer), succeeds));
}

void JobLifecycle::Remove(NodeId id, Standing standing) {
  journal_.ChangeMember(id, [standing](MemberRecord& member) {
    member.standing = standing;
    member.silent = false;
  });
  liveness_.Forget(id);
  directory_.DropRoutesOf(id);
  awaited_since_.erase(id);
  if (standing == Standing::Awaited) awaited_since_[id] = endpoint_.loop().Now();
}

void JobLifecycle::Review(NodeId node, const std::string& what) {
  const Phase phase = view_.summary.phase;
  if (phase == Phase::Starting || phase == Phase::Ended) return;
  if (node.role == Role::kServer) {
    if (const std::vector<uint32_t> lost = placer_.OnServersChanged(); !lost.empty()) {
      const std::string& saved = view_.summary.last_checkpoint;
      log_.Error("partitions_lost", {{"peer", node}, {"partitions", Join(lost)}});
      const Status cause =
          Fail(Code::kDataLoss, node, " ", what, ", and with it the last copy of partitions ",
               Join(lost, 8),
               saved.empty() ? "; there is no checkpoint" : "; the last checkpoint is " + saved);
      return phase == Phase::Saving ? End(cause.message()) : FailJob(cause, node, false);
    }
    ReviewMoves(node);
  }
  ReviewWaits();
}

void JobLifecycle::ReviewWaits() {
  // In a failed job, a barrier must not open just because the dead node is no longer waited for.
  if (view_.summary.phase != Phase::Running) return;
  meetings_.OnMembersChanged();
  EndIfFinished();
}

void JobLifecycle::EndIfFinished() {
  if (view_.summary.phase != Phase::Running || !journal_.roster().all_finished()) return;
  all_finished_ ? all_finished_() : End({});
}

void JobLifecycle::ReviewMoves(NodeId node) {
  if (view_.summary.phase != Phase::Running) return;
  for (const NodeId id : view_.Nodes(Role::kServer)) {
    if (view_.members.at(id).standing != Standing::Draining) continue;
    if (placer_.Holds(id.rank)) {
      if (CountSuccessors(id, /*silent_too=*/true) > 0) continue;
      return FailJob(Fail(Code::kAborted, id,
                          " was told to stop, and no server is left to take its partitions"),
                     id, true);
    }
    log_.Info("node_left", {{"peer", id}});
    Remove(id, Standing::Left);
  }
  const bool scaling = !placer_.settled();
  if (scaling == view_.summary.scaling) return;
  view_.summary.scaling = scaling;
  log_.Info(scaling ? "scaling_begun" : "scaling_done", {{"peer", node}});
  journal_.AddEvent(scaling ? EventKind::kScalingBegun : EventKind::kScalingDone, node);
}

void JobLifecycle::HoldPrimaries(bool held) {
  placer_.HoldPrimaries(held);
  if (!held) ResumeMoves();
}

void JobLifecycle::ResumeMoves() {
  if (view_.summary.phase != Phase::Running || !view_.summary.scaling) return;
  placer_.Resume();
  ReviewMoves(NodeId{});
  ReviewWaits();
}

void JobLifecycle::FailJob(const Status& cause, NodeId culprit, bool can_save) {
  fb::SummaryT& summary = view_.summary;
  if (summary.phase > Phase::Running) return;
  log_.Error("job_failed",
             {{"peer", culprit}, {"code", ToString(cause.code())}, {"cause", cause.message()}});
  summary.failure_code = static_cast<uint8_t>(cause.code());
  summary.failure = cause.message();
  if (!can_save || !saves_last_ || view_.placements.empty()) return End({});
  summary.phase = Phase::Saving;
  placer_.Freeze();
  journal_.ChangeView();
}

void JobLifecycle::End(std::string_view note) {
  fb::SummaryT& summary = view_.summary;
  if (std::exchange(summary.phase, Phase::Ended) == Phase::Ended) return;
  if (!note.empty()) summary.failure += StrCat("; ", note);
  start_wait_.reset();
  log_.Info("job_end", {{"ok", summary.failure_code == 0 ? "true" : "false"}});
  journal_.ChangeView();
}

void JobLifecycle::Tick(Time now) {
  for (const auto& [call, id] : std::exchange(drains_, {})) journal_.AskAgain(call, id.ToString());

  if (start_wait_) {
    const std::set<NodeId>& missing = journal_.roster().missing();
    start_wait_->StillWaitingFor(Join(missing), std::chrono::seconds(5));
    if (now - began_ >= config_.start_timeout) {
      log_.GaveUp("start", "", Join(missing), config_.start_timeout);
      FailJob(Fail(Code::kDeadlineExceeded, "the job did not start within ",
                   FormatDuration(config_.start_timeout), "; missing: ", Join(missing)),
              *missing.begin(), false);
    }
  }
  for (const NodeId id : std::set(journal_.roster().awaited())) {
    if (now - awaited_since_.try_emplace(id, now).first->second >= config_.lost_timeout) {
      OnDeath(id, "it did not return within " + FormatDuration(config_.lost_timeout));
    }
  }
  ResumeMoves();  // An earlier scheduler may have died while it held the primaries.
  if (view_.summary.phase != Phase::Running) return;
  if (const auto circle = deadlocks_.Find(now, config_.lost_timeout))
    FailJob({Code::kAborted, circle->description}, circle->first, true);
  EndIfFinished();
}

}  // namespace gradwire::scheduler
