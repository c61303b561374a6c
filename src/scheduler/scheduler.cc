#include "scheduler/scheduler.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::scheduler {

using cluster::MemberRecord;
using cluster::Phase;
using cluster::Standing;

Scheduler::Scheduler(rpc::Endpoint& endpoint, const Config& config, State state, MemberRecord self,
                     cluster::MembershipListener listener)
    : endpoint_(endpoint),
      log_(endpoint.world().log),
      config_(config),
      self_(std::move(self)),
      listener_(std::move(listener)),
      journal_(endpoint, config, std::move(state),
               {.committed = [this] { Publish({}); },
                .broken = [this](const Status& cause) { Publish(cause); }}),
      view_(journal_.view()),
      directory_(journal_),
      meetings_(
          journal_, [this](NodeId id) { return liveness_.StepOf(id); }, config.lost_timeout),
      placer_(journal_, log_),
      liveness_(
          endpoint, config, journal_,
          {.silence_changed = [this](NodeId id, bool silent) { OnSilenceChanged(id, silent); },
           .died = [this](NodeId id, const std::string& cause) { OnDeath(id, cause); }}),
      registrar_(endpoint, config, journal_, liveness_,
                 {.admitted = [this](NodeId id) { OnAdmitted(id); },
                  .superseded = [this](NodeId id) { OnDeath(id, "a new process has its rank"); },
                  .hopeless = [this](const Status& cause) { Abort(cause); }}),
      deadlocks_(view_, meetings_, liveness_),
      observers_(config, journal_, liveness_),
      began_(endpoint.loop().Now()),
      recovered_version_(view_.summary.version),
      tick_timer_(endpoint.loop()) {
  fb::SummaryT& summary = view_.summary;
  ++summary.term;
  if (std::vector<fb::SaveId>& lineage = journal_.state().course.lineage; lineage.empty()) {
    lineage.emplace_back(endpoint.self().incarnation, 0);
    journal_.Change().course = true;
  }
  summary.inbox_port = self_.port;
  summary.incarnation = self_.incarnation;
  journal_.ChangeView();
  log_.Info(summary.term == 1 ? "scheduler_start" : "scheduler_recovered",
            {{"term", summary.term},
             {"workers", view_.layout.workers},
             {"servers", view_.layout.servers},
             {"replicas", view_.layout.replicas}});
  if (summary.phase == Phase::Starting) {
    start_wait_.emplace(log_, "start", "", began_).ExpectSlowStart(config.start_timeout);
  }
  ServeAll();
  tick_timer_.Every(cluster::HeartbeatInterval(config.heartbeat_timeout) / 4, [this] { Tick(); });
}

void Scheduler::OnAdmitted(NodeId id) {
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

void Scheduler::OnSilenceChanged(NodeId id, bool silent) {
  journal_.ChangeMember(id, [silent](MemberRecord& member) { member.silent = silent; });
  if (silent) {
    log_.Warn("node_silent", {{"peer", id}, {"for", config_.heartbeat_timeout}});
    journal_.AddEvent(EventKind::kNodeTimeout, id);
  } else {
    log_.Info("node_back", {{"peer", id}});
  }
  Review(id, "fell silent");
}

void Scheduler::OnDeath(NodeId id, const std::string& cause) {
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

Status Scheduler::Drain(NodeId id) {
  const MemberRecord* member = view_.Find(id);
  if (id.role != Role::kServer || member == nullptr || !cluster::Present(*member)) {
    return Fail(Code::kNotFound, "the job has no running server ", id);
  }
  if (member->standing == Standing::Draining) return {};
  const bool replaceable = HasSuccessor(id, /*silent_too=*/false);
  if (view_.summary.phase != Phase::Running || (!replaceable && placer_.Holds(id.rank))) {
    return Fail(Code::kFailedPrecondition, "no other server can take the partitions of ", id);
  }
  log_.Info("drain", {{"peer", id}});
  journal_.ChangeMember(id, [](MemberRecord& server) { server.standing = Standing::Draining; });
  Review(id, "is leaving");
  return {};
}

bool Scheduler::HasSuccessor(NodeId server, bool silent_too) const {
  return std::ranges::any_of(view_.Nodes(Role::kServer), [&](NodeId id) {
    const MemberRecord& other = view_.members.at(id);
    return id != server && other.group == view_.members.at(server).group &&
           other.standing == Standing::Active && (silent_too || !other.silent);
  });
}

void Scheduler::Remove(NodeId id, Standing standing) {
  journal_.ChangeMember(id, [standing](MemberRecord& member) {
    member.standing = standing;
    member.silent = false;
  });
  liveness_.Forget(id);
  directory_.DropRoutesOf(id);
  awaited_since_.erase(id);
  if (standing == Standing::Awaited) awaited_since_[id] = endpoint_.loop().Now();
}

void Scheduler::Review(NodeId node, const std::string& what) {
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

void Scheduler::ReviewWaits() {
  // In a job that has failed, nobody is to pass a barrier for want of the one that died.
  if (view_.summary.phase != Phase::Running) return;
  meetings_.OnMembersChanged();
  EndIfFinished();
}

void Scheduler::EndIfFinished() {
  if (view_.summary.phase != Phase::Running || !journal_.roster().all_finished()) return;
  all_finished_ ? all_finished_() : End({});
}

void Scheduler::ReviewMoves(NodeId node) {
  if (view_.summary.phase != Phase::Running) return;
  for (const NodeId id : view_.Nodes(Role::kServer)) {
    if (view_.members.at(id).standing != Standing::Draining) continue;
    if (placer_.Holds(id.rank)) {
      if (HasSuccessor(id, /*silent_too=*/true)) continue;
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

void Scheduler::Abort(const Status& cause) { FailJob(cause, NodeId{}, true); }

void Scheduler::FailJob(const Status& cause, NodeId culprit, bool can_save) {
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

void Scheduler::End(std::string_view note) {
  fb::SummaryT& summary = view_.summary;
  if (std::exchange(summary.phase, Phase::Ended) == Phase::Ended) return;
  if (!note.empty()) summary.failure += StrCat("; ", note);
  start_wait_.reset();
  log_.Info("job_end", {{"ok", summary.failure_code == 0 ? "true" : "false"}});
  journal_.ChangeView();
}

void Scheduler::Follow(const cluster::NodeSet& interest) {
  wanted_.Add(interest);
  wanted_ = published_.Lacking(std::move(wanted_));
  if (!wanted_.empty()) journal_.Change();
}

void Scheduler::Halt() {
  over_ = true;
  tick_timer_.Cancel();
  journal_.Close();
}

void Scheduler::Tick() {
  const Time now = endpoint_.loop().Now();
  const Time due = now - cluster::HeartbeatInterval(config_.heartbeat_timeout) * 3 / 4;
  liveness_.CheckSilence();
  liveness_.ReleaseHeld(due);
  directory_.ReleaseHeld(due);
  meetings_.Tick(due);
  observers_.Tick(now, due);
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
  if (view_.summary.phase != Phase::Running) return;
  if (const auto circle = deadlocks_.Find(now, config_.lost_timeout))
    FailJob({Code::kAborted, circle->description}, circle->first, true);
  EndIfFinished();
}

void Scheduler::Publish(std::optional<Status> end) {
  if (over_) return;
  liveness_.OnCommitted();
  observers_.Review();
  if (!end && view_.summary.phase == Phase::Ended && journal_.roster().all_quiet() &&
      observers_.empty()) {
    end = view_.Failure();
    journal_.Discard();
  }
  const fb::ChangesT changes = journal_.roster().ChangesFor(
      {NodeId{}, published_.summary.version, published_.followed, wanted_});
  if (!end && !changes.summary) return;
  if (end) Halt();
  if (changes.summary) std::ignore = published_.Apply(changes);
  published_.followed.Add(std::exchange(wanted_, {}));
  std::erase_if(published_.events,
                [this](const auto& e) { return e.version <= recovered_version_; });
  const auto membership = std::make_shared<cluster::Membership>(
      cluster::Membership{published_, self_, false, std::move(end)});
  published_.events.clear();
  listener_(membership);
}

}  // namespace gradwire::scheduler
