#include "node/node_role.h"

#include "checkpoint/folder.h"

namespace gradwire::internal {

NodeRole::NodeRole(Parts parts)
    : job_(parts.job),
      context_(job_.operations().context()),
      main_(job_.operations().thread()),
      control_(std::move(parts.control)),
      lane_threads_(std::move(parts.lanes)),
      on_main_(std::move(parts.on_main)) {
  std::vector tracers{&main_.endpoint.tracer(), &control_->endpoint.tracer()};
  for (const auto& lane : lane_threads_) tracers.push_back(&lane->endpoint.tracer());
  control_->driver.Run([&] { log_keeper_.emplace(control_->endpoint, std::move(tracers)); });
}

// Otherwise the first save would find out, which may be the only save.
Result<std::string> NodeRole::MarkCheckpointDir() {
  const std::string& folder = context_.config.checkpoint_dir;
  if (folder.empty()) return "";
  const auto work = context_.disk_watch.Begin(folder);
  auto mark = checkpoint::LeaveMark(*context_.disk, folder, context_.identity.incarnation);
  if (mark.ok()) return mark;
  return Fail(mark.status().code(), "checkpoint_dir is unusable: ", mark.status().message(),
              "; give a folder that the scheduler and every server can write to");
}

Status NodeRole::Begin(const std::string& host, const cluster::MemberRecord& self) {
  return control_->driver.Run(
      [&] { return latest_->end ? cluster::EndCause(*latest_->end) : BeginOnControl(host, self); });
}

void NodeRole::Publish(const Published& membership) {
  control_->loop.AssertOwner();
  if (latest_->end) return;
  latest_ = membership;
  log_keeper_->OnMembership(*membership);
  OnMembership(membership);
  const Task to_main = [this, membership] { on_main_(membership); };
  if (!membership->end) return main_.loop.Post(to_main);
  control_->loop.Defer([this, to_main] {
    control_->endpoint.Shutdown(cluster::EndCause(*latest_->end));
    main_.loop.Post(to_main);
  });
}

void NodeRole::QuitOnControl(const Status& cause) {
  if (latest_->end) return;
  context_.log.Error("node_failed", {{"code", ToString(cause.code())}, {"cause", cause.message()}});
  auto last = std::make_shared<cluster::Membership>(*latest_);
  last->view.events.clear();
  last->end = cause;
  Publish(last);
}

cluster::Canceller NodeRole::Ask(cluster::Question question,
                                 cluster::SchedulerClient::Answered answered) {
  const auto id = std::make_shared<uint64_t>();
  control_->loop.Post([this, id, question = std::move(question), answered = std::move(answered)] {
    const auto pass_on = [this, answered](const Result<Buffer>& answer) {
      main_.loop.Post([answered, answer] { answered(answer); });
    };
    if (client() != nullptr) {
      *id = client()->Ask(question, pass_on);
    } else {
      pass_on(Status(Code::kFailedPrecondition,
                     "that call is for workers and servers that have started"));
    }
  });
  return [this, id](const Status& cause) {
    control_->loop.Post([this, id, cause] {
      if (*id != 0) client()->Cancel(*id, cause);
    });
  };
}

void NodeRole::Follow(cluster::NodeSet nodes) {
  control_->loop.Post([this, nodes = std::move(nodes)] { FollowOnControl(nodes); });
}

NodeRole::Published NodeRole::WholeMembership() {
  const cluster::NodeSet everyone{.everyone = true};
  const auto whole = [&](const cluster::Membership& membership) {
    return membership.end || !membership.started() || membership.view.Knows(everyone);
  };
  Published current = job_.Latest();
  if (current == nullptr || whole(*current)) return current;
  job_.operations().Run([&] { job_.Follow(everyone); });
  const auto& interrupted = context_.config.interrupted;
  while (!control_->driver.Await([&] { return whole(*latest_); },
                                 context_.clock.Now() + std::chrono::milliseconds(100))) {
    if (interrupted && interrupted()) break;
  }
  return control_->driver.Run([this] { return latest_; });
}

void NodeRole::SaveForSignal() {
  const Time deadline = Later(context_.clock.Now(), context_.config.table_timeout);
  AwaitSignalSave(deadline);
  // A job that has failed makes its last save before it ends.
  control_->driver.Await([this] { return latest_->view.Failure().ok() || latest_->end; }, deadline);
}

void NodeRole::JoinThreads() {
  for (const auto& lane : lane_threads_) lane->driver.Join();
  control_->driver.Join();
}

}  // namespace gradwire::internal
