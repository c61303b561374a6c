#include "sim/nodes.h"

#include "wire/codec.h"

namespace gradwire::sim {
namespace {

NodeId IdOf(const Config& config) { return {config.role, config.rank.value_or(0)}; }

uint16_t ListenAnywhere(rpc::Endpoint& endpoint) {
  return *endpoint.loop().transport().Listen({}, 0);
}

}  // namespace

NodeProcess::NodeProcess(Simulation& simulation, Network& network, Config config,
                         const std::string& host)
    : Process(simulation, host, IdOf(config).ToString(), IdOf(config), config.heartbeat_timeout),
      network_(network),
      config_(std::move(config)),
      control_(NewLoop()) {}

SchedulerProcess::SchedulerProcess(Simulation& simulation, Network& network, const Config& config,
                                   scheduler::State state)
    : NodeProcess(simulation, network, config, kSchedulerAddress.host) {
  std::ignore = control_.loop().transport().Listen(kSchedulerAddress, net::kControl);
  recovery_.emplace(control_, config_, std::move(state), [this](Result<scheduler::State> decided) {
    if (decided.ok()) return Begin(std::move(*decided));
    membership_ =
        std::make_shared<cluster::Membership>(cluster::Membership{.end = decided.status()});
  });
}

void SchedulerProcess::Begin(scheduler::State state) {
  scheduler_.emplace(
      control_, config_, std::move(state), cluster::MemberRecord(), [this](const auto& membership) {
        membership_ = membership;
        coordinator_->OnMembership(membership);
        if (membership->end)
          control_.loop().Defer([this] { control_.Shutdown({Code::kAborted, "it has ended"}); });
      });
  coordinator_.emplace(control_, config_, *scheduler_);
}

MemberProcess::MemberProcess(Simulation& simulation, Network& network, const Config& config,
                             const std::string& host)
    : NodeProcess(simulation, network, config, host), main_(NewLoop()) {}

void MemberProcess::Register(std::vector<uint16_t> lane_ports,
                             const cluster::MembershipListener& listener) {
  cluster::MemberRecord self;
  self.hostname = self.host = host();
  self.port = ListenAnywhere(main_);
  self.lane_ports = std::move(lane_ports);
  member_.emplace(control_, config_, kSchedulerAddress, self,
                  [this, listener](const auto& membership) { listener(membership_ = membership); });
}

void MemberProcess::Tell(rpc::Method method, const std::string& reason) {
  fb::ItemT item;
  item.name = reason;
  item.number = control_.world().stats.turns.value();
  if (method == rpc::Method::Leave) control_.world().stats.leaving.Set(1);
  control_.loop().Post([this, method, body = wire::Pack(item)] {
    member_->client().Ask({method, body, "tell"}, [](const Result<Buffer>&) {});
  });
}

cluster::Canceller MemberProcess::Ask(const cluster::Question& question,
                                      cluster::SchedulerClient::Answered answered) {
  const auto id = std::make_shared<uint64_t>();
  control_.loop().Post([this, id, question, answered = std::move(answered)] {
    *id = member_->client().Ask(question, [this, answered](const Result<Buffer>& answer) {
      main_.loop().Post([answered, answer] { answered(answer); });
    });
  });
  return [this, id](const Status& cause) {
    control_.loop().Post([this, id, cause] { member_->client().Cancel(*id, cause); });
  };
}

ServerProcess::ServerProcess(Simulation& simulation, Network& network, const Config& config,
                             const std::string& host)
    : MemberProcess(simulation, network, config, host) {
  const auto report = [this](const fb::CopyReportT& copy) {
    member_->client().Ask({rpc::Method::ReportCopy, wire::Pack(copy), "report"},
                          [](const Result<Buffer>&) {});
  };
  const auto fail = [](const Status& cause) { throw Error(cause); };
  std::vector<uint16_t> ports;
  for (int index = 0; index < config_.lanes; ++index) {
    rpc::Endpoint& endpoint = *lane_endpoints_.emplace_back(&NewLoop());
    lanes_.emplace_back().emplace(
        ps::LaneContext{endpoint, config_, {optimizers_}, {}, report, fail}, index);
    ports.push_back(ListenAnywhere(endpoint));
  }
  Register(ports, [this](const auto& membership) {
    for (size_t index = 0; index < lanes_.size(); ++index) {
      lane_endpoints_[index]->loop().Post([this, index, membership] {
        if (!membership->end) return lanes_[index]->OnMembership(membership);
        lanes_[index].reset();
        lane_endpoints_[index]->Shutdown(cluster::EndCause(*membership->end));
      });
    }
  });
}

ps::Replica* ServerProcess::Find(const fb::Copy& copy, uint32_t partition) {
  ps::Replica* replica = lanes_.at(copy.lane()) ? lanes_[copy.lane()]->Find(partition) : nullptr;
  return replica != nullptr && replica->ticket == copy.ticket() && replica->state != nullptr
             ? replica
             : nullptr;
}

}  // namespace gradwire::sim
