#include "node/scheduler_role.h"

namespace gradwire::internal {

SchedulerRole::SchedulerRole(Parts parts) : NodeRole(std::move(parts)) {
  disk_timer_.Every(Vitals::kCheckInterval, [this] { context_.disk_watch.Check(); });
}

Status SchedulerRole::Prepare() {
  // The last checkpoint is committed on this thread, perhaps when no other can be started.
  GW_RETURN_IF_ERROR(context_.background.StartEarly());
  GW_ASSIGN(const std::string mark, MarkCheckpointDir());
  if (mark.empty()) return {};
  const auto work = context_.disk_watch.Begin(context_.config.checkpoint_dir);
  return context_.disk->Remove(mark);
}

Status SchedulerRole::BeginOnControl(const std::string& host, cluster::MemberRecord self) {
  const Config& config = context_.config;
  const Address address = *Address::Parse(config.scheduler);
  // The port comes first: a second scheduler must not touch the state of one that is running.
  GW_RETURN_IF_ERROR(control_->loop.transport().Listen({host, address.port}, net::kControl));
  GW_ASSIGN(auto stored, scheduler::Journal::Load(*context_.disk, config, context_.identity.job));
  self.host = address.host;
  const auto begin = [this, &config, self](Result<scheduler::State> found) {
    if (latest_->end) return;
    if (!found.ok()) return QuitOnControl(found.status());
    scheduler_.emplace(control_->endpoint, config, std::move(*found), self,
                       [this](const Published& membership) { Publish(membership); });
    coordinator_.emplace(control_->endpoint, config, *scheduler_);
  };
  recovery_.emplace(control_->endpoint, config, std::move(stored), begin);
  return {};
}

void SchedulerRole::FollowOnControl(const cluster::NodeSet& nodes) {
  if (scheduler_) scheduler_->Follow(nodes);
}

void SchedulerRole::OnMembership(const Published& membership) {
  if (coordinator_) coordinator_->OnMembership(membership);
  // This runs just before the deferred task of Publish that closes the sockets.
  if (scheduler_ && membership->end) control_->loop.Defer([this] { scheduler_->Halt(); });
}

void SchedulerRole::FailJob(const std::string& cause) {
  const Status failure(Code::kAborted, cause);
  control_->driver.Run([&] { scheduler_ ? scheduler_->Abort(failure) : QuitOnControl(failure); });
}

void SchedulerRole::EndQuietly() {
  if (context_.fork.in_child()) return;
  const bool running = control_->driver.Run([this] {
    if (scheduler_ && latest_->view.summary.phase != cluster::Phase::Saving) scheduler_->End({});
    return scheduler_.has_value();
  });
  if (running) AwaitLastSave();
}

// The program cannot interrupt this wait: it has been interrupted already.
void SchedulerRole::AwaitLastSave() {
  const auto saving = [this] { return job_.view().summary.phase == cluster::Phase::Saving; };
  const auto await = [this](Duration limit, const std::function<bool()>& done) {
    main_.driver.Await([&] { return job_.ended() || done(); }, Later(context_.clock.Now(), limit));
  };
  if (job_.operations().Run([this] { return job_.view().summary.term == 0; })) return;
  await(context_.config.heartbeat_timeout, saving);
  if (!job_.operations().Run(saving)) return;
  await(context_.config.table_timeout, [&] { return !saving(); });
  await(context_.config.heartbeat_timeout, [] { return false; });
}

void SchedulerRole::AwaitSignalSave(Time deadline) {
  if (!control_->driver.Run([this] { return coordinator_.has_value(); })) return;
  ps::Checkpointer& checkpointer = coordinator_->checkpointer();
  const uint64_t save = control_->driver.Run([&] { return checkpointer.SaveForSignal(); });
  control_->driver.Await([&] { return !checkpointer.IsPending(save) || latest_->end; }, deadline);
}

}  // namespace gradwire::internal
