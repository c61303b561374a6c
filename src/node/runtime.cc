#include "node/runtime.h"

#include <algorithm>

#include "base/limits.h"
#include "node/binding.h"
#include "wire/codec.h"

namespace gradwire::internal {

Status Runtime::Start() {
  GW_RETURN_IF_ERROR(Launch());
  const std::lock_guard lock(start_mutex_);
  if (started_) return *started_;
  started_ = JoinJob();
  if (!mark_.empty()) std::ignore = context.disk->Remove(mark_);
  if (!started_->ok()) control_->driver.Run([this] { QuitControl(*started_); });
  return *started_;
}

Status Runtime::JoinJob() {
  GW_RETURN_IF_ERROR(operations->Await([this] {
    return membership_->end || membership_->view.summary.phase == cluster::Phase::Running ||
           membership_->view.summary.phase == cluster::Phase::Saving;
  }));
  const auto membership = Run([this] { return membership_; });
  // A short job may be over before a thread that waited for its start has run.
  if (membership->end) return *membership->end;

  const cluster::MemberRecord& self = membership->self;
  if (context.config.role == Role::kWorker && !membership->view.placements.empty()) {
    GW_RETURN_IF_ERROR(membership->view.Failure());
    // Only now is it known how many lanes the servers have.
    int lanes = 0;
    for (const NodeId id : membership->view.Nodes(Role::kServer))
      lanes += static_cast<int>(membership->view.Find(id)->lane_ports.size());
    GW_RETURN_IF_ERROR(CheckDescriptorLimit(context.config, lanes));
    if (!self.late) GW_RETURN_IF_ERROR(CheckServersReachable());
    CallOptions options;
    const auto join = [&](const OperationPtr& operation) {
      operation->cancel = worker_->Rejoin(Settler(operation));
      return Status();
    };
    if (self.late) GW_RETURN_IF_ERROR(operations->Wait(operations->Begin(options, join)));
  }
  Run([&] {
    if (self.late && !worker_) meetings.BeginRepeating();
    if (state == NodeState::kStarting) state = NodeState::kReady;
    messenger->Open();
  });
  return {};
}

// The scheduler has reached every server, but a host with two networks may advertise the wrong one.
Status Runtime::CheckServersReachable() {
  const auto untried = std::make_shared<std::map<std::pair<NodeId, uint16_t>, Address>>();
  const auto membership = Run([this] { return membership_; });
  for (const NodeId id : membership->view.Nodes(Role::kServer)) {
    const cluster::MemberRecord& server = *membership->view.Find(id);
    for (const uint16_t port : server.lane_ports) (*untried)[{id, port}] = {server.host, port};
  }
  const auto all_reached = [&] {
    std::erase_if(*untried,
                  [this](const auto& server) { return !FindPeer(server.first.first).ok(); });
    return untried->empty();
  };
  const Time deadline = context.clock.Now() + context.config.heartbeat_timeout / 2;
  do {
    Run([&] {
      for (const auto& [id, address] : *untried) {
        main_->loop.transport().Probe(address, [untried, lane = id](net::Reach reach) {
          if (reach == net::Reach::kListening) untried->erase(lane);
        });
      }
    });
    Status waited = operations->Await(all_reached, context.clock.Now() + std::chrono::seconds(1));
    if (waited.code() != Code::kDeadlineExceeded) return waited;
  } while (context.clock.Now() < deadline);

  return Run([&] {
    if (untried->empty()) return Status();
    const NodeId server = untried->begin()->first.first;
    const Address& address = untried->begin()->second;
    context.log.Error("unreachable", {{"peer", server}, {"address", address.ToString()}});
    return Fail(Code::kFailedPrecondition, server, " advertises ", address.ToString(), ", which ",
                wire::UnpackNode(membership->self.node),
                " cannot reach; set that server's advertise_host or interface, or open the port");
  });
}

void Runtime::OnMembership(std::shared_ptr<const cluster::Membership> membership) {
  if (membership->view.summary.routes_version != membership_->view.summary.routes_version) {
    routes.ForgetAll();
  }
  membership_ = std::move(membership);
  const NodeId self = wire::UnpackNode(membership_->self.node);
  if (!membership_->end) main_->endpoint.SetId(self);
  if (membership_->self.generation > 0) own_id = self;
  own_group = membership_->self.group;

  for (const fb::JobEventT& record : membership_->view.events) {
    const Event event{static_cast<EventKind>(record.kind), wire::UnpackNode(record.node),
                      record.name, Buffer::Copy(wire::ToText(record.payload))};
    for (const auto& listener : event_listeners) {
      operations->RunUserCode([listener, event] { (*listener)(event); });
    }
  }

  // A worker stops as soon as the job has failed; a server may have a last checkpoint to write.
  const Status failure = membership_->view.Failure();
  if (membership_->end || !failure.ok()) {
    const Status cause = membership_->end ? cluster::EndCause(*membership_->end) : failure;
    if (membership_->end) state = NodeState::kFinished;
    if (worker_) worker_->client().Close(cause);
    exchange->Close(cause);
    lookups->Review();
    if (membership_->end) main_->endpoint.Shutdown(cause);
    return;
  }
  if (membership_->view.summary.phase != cluster::Phase::Running) return;
  UpdatePeers();
  lookups->Review();
  if (worker_) {
    worker_->client().OnMembership(membership_);
  } else if (self.role == Role::kWorker && !membership_->view.placements.empty()) {
    worker_.emplace(main_->endpoint, context.config, meetings, membership_);
  }
}

void Runtime::UpdatePeers() {
  const cluster::View& view = membership_->view;
  std::map<NodeId, rpc::Peer> peers;
  peers[NodeId{}] = {
      "scheduler", {scheduler_address_.host, view.summary.inbox_port}, view.summary.incarnation};
  for (const auto& [id, member] : view.members) {
    if (cluster::Present(member)) peers[id] = cluster::InboxOf(member);
  }
  num_workers = view.summary.workers;
  num_servers = view.summary.servers;
  peers_.swap(peers);
  recent_peer_ = nullptr;
  for (const auto& [id, peer] : peers) {
    if (peers_.contains(id) && peers_[id].incarnation == peer.incarnation) continue;
    const cluster::MemberRecord* member = view.Find(id);
    const Status gone(Code::kUnavailable, member != nullptr && cluster::LeftFreely(*member)
                                              ? "it has left the job"
                                              : "it has died");
    main_->endpoint.Disconnect(peer, gone);
    exchange->Close(peer.incarnation, gone.WithContext(peer.name));
  }
  // A sender may have gone before this node came to follow it.
  for (const auto& [id, member] : view.members) {
    if (!cluster::Present(member))
      exchange->Close(member.incarnation, {Code::kUnavailable, "it has gone"});
  }
}

Status Runtime::CheckRunning() const {
  if (membership_->end) return cluster::EndCause(*membership_->end);
  if (membership_->view.summary.failure_code != 0) return membership_->view.Failure();
  if (state == NodeState::kStarting)
    return {Code::kFailedPrecondition, "the node has not been started"};
  return {};
}

Result<const rpc::Peer*> Runtime::SearchPeers(NodeId id) const {
  const auto found = peers_.find(id);
  if (found != peers_.end()) return &(recent_peer_ = &*found)->second;
  if (membership_->view.Find(id) == nullptr) return Fail(Code::kNotFound, "the job has no ", id);
  return Fail(Code::kUnavailable, id, ": it is no longer running");
}

Result<const rpc::Peer*> Runtime::FindPeer(const std::string& inbox) const {
  const auto address = Address::Parse(inbox);
  for (const auto& [id, peer] : peers_) {
    if (address.ok() && peer.address == *address) return &peer;
  }
  return Fail(Code::kNotFound, "no node of this job listens at ", inbox);
}

Result<ps::Client*> Runtime::FindTables() {
  GW_RETURN_IF_ERROR(CheckRunning());
  if (context.config.role != Role::kWorker)
    return Status(Code::kFailedPrecondition,
                  StrCat("only a worker uses tables, and this is ", own_id.load(),
                         "; under a launcher, start the program with `gradwire exec`"));
  if (!worker_)
    return Status(Code::kFailedPrecondition, "the job has no servers, and so no tables");
  if (finishing_) return Status(Code::kFailedPrecondition, "this worker has finished");
  return &worker_->client();
}

cluster::Canceller Runtime::Ask(cluster::Question question,
                                cluster::SchedulerClient::Answered answered) {
  const auto id = std::make_shared<uint64_t>();
  control_->loop.Post([this, id, question = std::move(question), answered = std::move(answered)] {
    const auto pass_on = [this, answered](const Result<Buffer>& answer) {
      main_->loop.Post([answered, answer] { answered(answer); });
    };
    if (cluster::SchedulerClient* client = scheduler_client()) {
      *id = client->Ask(question, pass_on);
    } else {
      pass_on(Status(Code::kFailedPrecondition,
                     "that call is for workers and servers that have started"));
    }
  });
  return [this, id](const Status& cause) {
    control_->loop.Post([this, id, cause] {
      if (*id != 0) scheduler_client()->Cancel(*id, cause);
    });
  };
}

RequestId Runtime::AskAsync(cluster::Question question, CallOptions options) {
  return operations->Begin(options, [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(CheckRunning());
    operation->cancel = Ask(std::move(question), Settler(operation));
    return Status();
  });
}

Result<Buffer> Runtime::Ask(cluster::Question question) {
  return OnlyReply(operations->Block([&] { return AskAsync(std::move(question)); }));
}

Status Runtime::EndTraining(Time deadline) {
  Run([this] {
    if (std::exchange(finishing_, true) || !worker_) return;
    worker_->EndOpenStep([this](const Status& ended) { operations->lost_writes().Note(ended); });
  });
  GW_RETURN_IF_ERROR(
      operations->Await([this] { return !worker_ || worker_->client().idle(); }, deadline)
          .WithContext("table calls are still pending"));
  return operations->Await([this] { return pending_saves == 0; }, deadline)
      .WithContext("a save is still pending");
}

Status Runtime::AwaitEnd(Time deadline) {
  LongWait wait(context.log, "finish", "", context.clock.Now());
  while (true) {
    const Time pause = std::min(deadline, context.clock.Now() + std::chrono::seconds(1));
    Status waited = operations->Await([this] { return membership_->end.has_value(); }, pause);
    const auto membership = Run([this] { return membership_; });
    if (membership->end) return *membership->end;
    if (waited.code() != Code::kDeadlineExceeded) return waited;

    const std::string& unfinished = membership->view.summary.waits_for;
    const std::string whom = unfinished.empty() ? "scheduler" : unfinished;
    if (pause == deadline)
      return Fail(Code::kDeadlineExceeded, "finish: gave up waiting for ", whom);
    // For the other roles this wait is the job itself.
    if (context.config.role == Role::kWorker) wait.StillWaitingFor(whom);
  }
}

Status Runtime::Finish(std::optional<Duration> timeout) {
  GW_RETURN_IF_ERROR(operations->CheckMayBlock());
  if (Run([this] { return state == NodeState::kStarting; }))
    return Run([this] { return CheckRunning(); });
  const Time deadline = Later(context.clock.Now(), timeout.value_or(Duration::max()));
  GW_RETURN_IF_ERROR(EndTraining(deadline));
  if (context.config.role != Role::kScheduler)
    AskAsync({rpc::Method::Finish, wire::Pack(fb::ItemT()), "finish"});
  const Status outcome = AwaitEnd(deadline);
  if (hosted_scheduler_ != nullptr && Run([this] { return membership_->end.has_value(); })) {
    std::ignore = Of(*hosted_scheduler_).AwaitEnd(deadline);
  }
  return OrLostWrite(outcome);
}

Status Runtime::OrLostWrite(const Status& outcome) {
  GW_RETURN_IF_ERROR(outcome);
  return Run([this] { return operations->lost_writes().Take(LostWrites::Among::kAll); });
}

Status Runtime::Leave() {
  GW_RETURN_IF_ERROR(operations->CheckMayBlock());
  if (context.config.role == Role::kScheduler) {
    AbortJob({Code::kAborted, kSchedulerStopped});
  } else if (Run([this] { return !membership_->started(); })) {
    Stop();
  } else {
    GW_RETURN_IF_ERROR(EndTraining(kNever));
    Run([this] {
      Ask({rpc::Method::Leave, wire::Pack(fb::ItemT()), "leave"}, [](const Result<Buffer>&) {});
    });
  }
  return OrLostWrite(AwaitEnd(kNever));
}

void Runtime::Abort(std::string_view reason) {
  if (context.fork.in_child()) return;
  fb::ItemT item;
  item.name = reason.substr(0, 8 * limits::kNameBytes);
  if (context.config.role == Role::kScheduler) {
    return AbortJob(Fail(Code::kAborted, "scheduler ended the job: ", item.name));
  }
  context.log.Error("abort", {{"cause", item.name}});
  const Duration patience = context.config.heartbeat_timeout / 2;
  Run([&] {
    Ask({rpc::Method::Abort, wire::Pack(item), "abort", "", patience},
        [](const Result<Buffer>&) {});
  });
  // The caller is likely to exit next, and the reason should get there before the news of that.
  std::ignore = operations->Await(
      [this] { return membership_->end || membership_->view.summary.failure_code != 0; },
      context.clock.Now() + patience);
}

void Runtime::StopOwnNode() {
  if (context.fork.in_child()) return;
  const Status cause(Code::kCancelled, "it was stopped before the job had finished");
  // Before the job hears of it, or a call could fail with the going of a peer that this has caused.
  Run([&] {
    if (membership_->end) return;
    if (worker_) worker_->client().Close(cause);
    main_->endpoint.FailCalls(cause);
  });
  control_->driver.Run([&] { QuitControl(cause); });
  if (main_->driver.InCallback()) return;
  main_->driver.Await([this] { return membership_->end.has_value(); }, kNever);
}

void Runtime::Stop() {
  StopOwnNode();
  if (context.fork.in_child() || main_->driver.InCallback() || hosted_scheduler_ == nullptr) return;
  // A failure that this node's going has caused must still reach the others.
  Of(*hosted_scheduler_).AwaitLastSave();
  hosted_scheduler_->Stop();
}

Runtime* Runtime::scheduler() {
  if (context.config.role == Role::kScheduler) return this;
  return hosted_scheduler_ != nullptr ? &Of(*hosted_scheduler_) : nullptr;
}

// The program cannot interrupt this: it has been interrupted already.
void Runtime::AwaitLastSave() {
  const auto phase = [this] { return membership_->view.summary.phase; };
  const auto await = [this](Duration limit, const std::function<bool()>& done) {
    main_->driver.Await([&] { return membership_->end || done(); },
                        Later(context.clock.Now(), limit));
  };
  if (Run([this] { return membership_->view.summary.term == 0; })) return;
  await(context.config.heartbeat_timeout, [&] { return phase() == cluster::Phase::Saving; });
  if (Run(phase) != cluster::Phase::Saving) return;
  await(context.config.table_timeout, [&] { return phase() != cluster::Phase::Saving; });
  await(context.config.heartbeat_timeout, [] { return false; });
}

void Runtime::LogSignal(std::string_view name, bool handled) {
  if (hosted_scheduler_ != nullptr) Of(*hosted_scheduler_).LogSignal(name, handled);
  if (Run([this] { return membership_->end.has_value(); })) return;
  context.log.Info("signal", {{"name", name}, {"handled", handled ? "true" : "false"}});
}

void Runtime::Destroy() {
  Stop();
  hosted_scheduler_.reset();
  context.background.Join();
  for (const auto& lane : lanes_) lane->driver.Join();
  control_->driver.Join();
  main_->driver.Join();
  // These may hold Requests, which hold this runtime.
  const auto handlers = Run([this] { return messenger->TakeHandlers(); });
  const auto listeners = Run([this] { return std::exchange(event_listeners, {}); });
  context.network.reset();
}

}  // namespace gradwire::internal
