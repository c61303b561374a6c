#include "node/member_roles.h"

#include "system/binding.h"
#include "wire/codec.h"

namespace gradwire::internal {

Status MemberRole::BeginOnControl(const std::string& /*host*/, cluster::MemberRecord self) {
  const Config& config = context_.config;
  member_.emplace(
      control_->endpoint, config, *Address::Parse(config.scheduler), std::move(self),
      [this](const Published& membership) { Publish(membership); }, mark_);
  return {};
}

void MemberRole::FollowOnControl(const cluster::NodeSet& nodes) {
  if (member_) member_->Follow(nodes);
}

void MemberRole::QuitOnControl(const Status& cause) {
  member_ && !latest_->end ? member_->Quit(cause) : NodeRole::QuitOnControl(cause);
}

void MemberRole::Abort(const std::string& reason) {
  context_.log.Error("abort", {{"cause", reason}});
  fb::ItemT item;
  item.name = reason;
  const Duration patience = context_.config.heartbeat_timeout / 2;
  Ask({rpc::Method::Abort, wire::Pack(item), "abort", "", patience}, [](const auto&) {});
  // The caller is likely to exit next, and the reason should arrive before the news of its death.
  std::ignore = job_.operations().Await([this] { return !job_.CheckNotOver().ok(); },
                                        context_.clock.Now() + patience);
}

void MemberRole::AwaitSignalSave(Time deadline) {
  rpc::Driver& control = control_->driver;
  // Gives the answer, or an error if the scheduler goes away or the deadline passes first.
  const auto ask = [&](rpc::Method method, const Buffer& body) {
    const auto answer = std::make_shared<std::optional<Result<Buffer>>>();
    control.Run([&] {
      client()->Ask({method, body, "save", context_.config.checkpoint_dir},
                    [answer](Result<Buffer> reply) { *answer = std::move(reply); });
    });
    control.Await([&] { return answer->has_value() || latest_->scheduler_away; }, deadline);
    return control.Run([&] { return answer->value_or(Status(Code::kUnavailable, "")); });
  };
  if (!control.Run([this] { return latest_->started(); })) return;
  const Result<Buffer> save = ask(rpc::Method::SaveForSignal, wire::Pack(fb::ItemT()));
  if (save.ok()) std::ignore = ask(rpc::Method::AwaitSave, *save);
}

Status ServerRole::Prepare() {
  GW_ASSIGN(mark_, MarkCheckpointDir());
  // A server that has run out of memory must still write the last checkpoint.
  return context_.file_writers.StartEarly();
}

Status ServerRole::Listen(const std::string& host, const store::OptimizerRegistry& optimizers,
                          cluster::MemberRecord& self) {
  const Config& config = context_.config;
  if (config.port + lanes_.size() > 65535) {
    return Fail(Code::kInvalidArgument, "port ", config.port, " leaves no room for ", lanes_.size(),
                " lanes");
  }
  const auto report = [this](const fb::CopyReportT& copy) {
    control_->loop.Post([this, body = wire::Pack(copy)] {
      client()->Ask({rpc::Method::ReportCopy, body, "report"}, [](const Result<Buffer>&) {});
    });
  };
  const auto fail = [this](const Status& cause) {
    control_->loop.Post([this, cause] { QuitOnControl(cause); });
  };
  for (int index = 0; index < std::ssize(lanes_); ++index) {
    LoopThread& thread = *lane_threads_[index];
    thread.driver.Run([&] {
      lanes_[index].emplace(
          ps::LaneContext{thread.endpoint, config, {optimizers}, {}, report, fail}, index);
    });
    const auto wanted = static_cast<uint16_t>(config.port == 0 ? 0 : config.port + 1 + index);
    GW_ASSIGN(const uint16_t port, thread.Listen({host, wanted}, self.incarnation));
    self.lane_ports.push_back(port);
  }
  return {};
}

Status ServerRole::CompleteStart(const Status& started) {
  if (!mark_.empty()) std::ignore = context_.disk->Remove(mark_);
  return started;
}

void ServerRole::OnMembership(const Published& membership) {
  for (size_t index = 0; index < lanes_.size(); ++index) {
    lane_threads_[index]->loop.Post([this, index, membership] {
      if (!membership->end) return lanes_[index]->OnMembership(membership);
      lanes_[index].reset();
      lane_threads_[index]->endpoint.Shutdown(cluster::EndCause(*membership->end));
    });
  }
}

Status WorkerRole::CompleteStart(const Status& started) {
  const Published membership = job_.Latest();
  const cluster::View& view = membership->view;
  if (!started.ok() || membership->end || view.placements.empty()) return started;
  GW_RETURN_IF_ERROR(view.Failure());
  // Only now is it known how many lanes the servers have.
  int lanes = 0;
  for (const NodeId id : view.Nodes(Role::kServer))
    lanes += static_cast<int>(view.Find(id)->lane_ports.size());
  GW_RETURN_IF_ERROR(CheckDescriptorLimit(context_.config, lanes));
  return membership->self.late ? training_.Rejoin() : CheckServersReachable(view);
}

// The scheduler has reached every server, but a host with two networks may advertise the wrong one.
Status WorkerRole::CheckServersReachable(const cluster::View& view) {
  Operations& operations = job_.operations();
  const auto untried = std::make_shared<std::map<std::pair<NodeId, uint16_t>, Address>>();
  for (const NodeId id : view.Nodes(Role::kServer)) {
    const cluster::MemberRecord& server = *view.Find(id);
    for (const uint16_t port : server.lane_ports) (*untried)[{id, port}] = {server.host, port};
  }
  const auto all_reached = [&] {
    std::erase_if(*untried,
                  [this](const auto& lane) { return !job_.FindPeer(lane.first.first).ok(); });
    return untried->empty();
  };
  const Time deadline = context_.clock.Now() + context_.config.heartbeat_timeout / 2;
  do {
    operations.Run([&] {
      for (const auto& [id, address] : *untried) {
        main_.loop.transport().Probe(address, [untried, lane = id](net::Reach reach) {
          if (reach == net::Reach::kListening) untried->erase(lane);
        });
      }
    });
    Status waited = operations.Await(all_reached, context_.clock.Now() + std::chrono::seconds(1));
    if (waited.code() != Code::kDeadlineExceeded) return waited;
  } while (context_.clock.Now() < deadline);

  return operations.Run([&] {
    if (untried->empty()) return Status();
    const NodeId server = untried->begin()->first.first;
    const std::string address = untried->begin()->second.ToString();
    context_.log.Error("unreachable", {{"peer", server}, {"address", address}});
    return Fail(Code::kFailedPrecondition, server, " advertises ", address, ", which ", job_.id(),
                " cannot reach; set that server's advertise_host or interface, or open the port");
  });
}

}  // namespace gradwire::internal
