#include "gradwire/admin.h"

#include <algorithm>
#include <array>

#include "cluster/scheduler_client.h"
#include "cluster/view.h"
#include "node/operations.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

std::string DescribeStanding(const cluster::MemberRecord& member, Role role) {
  constexpr std::array<const char*, 5> kStandings = {"alive", "draining", "awaited", "left",
                                                     "dead"};
  if (member.silent) return "silent";
  if (member.finished && role == Role::kWorker && cluster::Present(member)) return "finished";
  return kStandings.at(static_cast<size_t>(member.standing));
}

NodeInfo DescribeNode(const cluster::View& view, const cluster::MemberRecord& member,
                      fb::HeartbeatT heartbeat) {
  NodeInfo info{.id = wire::UnpackNode(member.node),
                .host = member.hostname,
                .address = cluster::InboxOf(member).address.ToString(),
                .pid = member.pid,
                .alive = cluster::Present(member) && !member.silent,
                .waiting_for = std::move(heartbeat.waiting_for),
                .finished = member.finished};
  info.state = DescribeStanding(member, info.id.role);
  info.counters = cluster::UnpackCounters(heartbeat.counters);
  for (const fb::PlacementT& placement : view.placements) {
    for (const fb::Copy& copy : placement.copies) {
      if (NodeId{Role::kServer, copy.server()} != info.id || !copy.in_sync()) continue;
      ++(&copy == placement.copies.data() ? info.primaries : info.backups);
    }
  }
  return info;
}

}  // namespace

class Admin::Connection {
 public:
  Connection(const Config& config, std::shared_ptr<transport::Network> network)
      : context_(config, "operator", std::move(network)) {
    context_.identity.job = 0;
    context_.identity.id = {};
  }
  ~Connection() {
    if (station_ != nullptr) station_->driver.Join();
  }

  bool in_child() const { return context_.fork.in_child(); }

  Status Open(const Address& scheduler) {
    auto station = internal::Station::Create(context_);
    GW_RETURN_IF_ERROR(station);
    station_ = std::move(*station);
    operations_.emplace(context_, station_->driver);
    station_->driver.Run(
        [&] { client_.emplace(station_->endpoint, scheduler, context_.config.heartbeat_timeout); });
    return {};
  }

  template <typename Body = fb::ItemT>
  Result<Buffer> Ask(rpc::Method method, const Body& item, const char* what) {
    CallOptions options;
    return internal::OnlyReply(
        operations_->Wait(operations_->Begin(options, [&](const internal::OperationPtr& operation) {
          cluster::Question question{method, wire::Pack(item), what, "",
                                     context_.config.message_timeout};
          question.patient = true;
          const uint64_t id =
              client_->Ask(question, [this, operation](const Result<Buffer>& answer) {
                if (answer.ok()) operation->SetReply(0, Buffer(*answer));
                operations_->Settle(operation, answer.status());
              });
          operation->cancel = [this, id](const Status& cause) { client_->Cancel(id, cause); };
          return Status();
        })));
  }

 private:
  internal::Context context_;
  std::unique_ptr<internal::Station> station_;
  std::optional<internal::Operations> operations_;
  std::optional<cluster::SchedulerClient> client_;
};

Result<std::unique_ptr<Admin>> Admin::Connect(const Config& config) {
  const auto scheduler = Address::Parse(config.scheduler);
  GW_RETURN_IF_ERROR(scheduler.status().WithContext("scheduler"));
  auto network = internal::NewNetwork(config);
  GW_RETURN_IF_ERROR(network);
  Config quiet = config;
  quiet.log_dir.clear();
  quiet.verbosity = 0;
  auto connection = std::make_unique<Connection>(quiet, std::move(*network));
  GW_RETURN_IF_ERROR(connection->Open(*scheduler));
  return std::unique_ptr<Admin>(new Admin(std::move(connection)));
}

Admin::Admin(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}

Admin::~Admin() {
  if (connection_->in_child()) internal::LeakInChild(std::move(connection_));
}

Result<JobStatus> Admin::GetStatus() {
  const auto answer = connection_->Ask(rpc::Method::GetStatus, {}, "status");
  const auto reply = answer.ok() ? wire::Unpack<fb::StatusReplyT>(answer->text()) : answer.status();
  GW_RETURN_IF_ERROR(reply);
  cluster::View view;
  if (!reply->view || !reply->scheduler || !reply->own ||
      reply->scheduler->standing != cluster::Standing::Active || !view.Apply(*reply->view).ok() ||
      reply->heartbeats.size() != view.members.size()) {
    return Status(Code::kInternal, "the scheduler's status is malformed");
  }
  JobStatus status{view.State(),
                   view.summary.failure,
                   {DescribeNode(view, *reply->scheduler, *reply->own)},
                   view.summary.last_checkpoint};
  auto heartbeat = reply->heartbeats.begin();
  for (const auto& [id, member] : view.members)
    status.nodes.push_back(DescribeNode(view, member, **heartbeat++));
  return status;
}

Status Admin::Drain(NodeId server) {
  fb::ItemT item;
  item.node = wire::PackNode(server);
  return connection_->Ask(rpc::Method::Drain, item, "drain").status();
}

Status Admin::Abort(std::string_view reason) {
  fb::ItemT item;
  item.name = reason;
  return connection_->Ask(rpc::Method::Abort, item, "abort").status();
}

Status Admin::SetVerbosity(int verbosity, int sample) {
  if (verbosity < 0 || sample < 1) {
    return {Code::kInvalidArgument, "the verbosity must be at least 0, and the sample at least 1"};
  }
  fb::LogOrderT order;
  order.verbosity = verbosity;
  order.sample = sample;
  return connection_->Ask(rpc::Method::OrderLogs, order, "log level").status();
}

Status Admin::DumpRecentMessages() {
  fb::LogOrderT order;
  order.dump = true;
  return connection_->Ask(rpc::Method::OrderLogs, order, "log dump").status();
}

}  // namespace gradwire
