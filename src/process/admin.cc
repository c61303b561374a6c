#include "gradwire/admin.h"

#include <array>

#include "calls/operator_link.h"
#include "cluster/view.h"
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
  explicit Connection(std::unique_ptr<internal::OperatorLink> opened) : link(std::move(opened)) {}

  template <typename Body = fb::ItemT>
  Result<Buffer> Ask(rpc::Method method, const Body& body, const char* what) {
    return internal::OperatorLink::AskWithOrWithoutSecret(link, {method, wire::Pack(body), what});
  }

  std::unique_ptr<internal::OperatorLink> link;
};

Result<std::unique_ptr<Admin>> Admin::Connect(const Config& config) {
  GW_ASSIGN(auto link, internal::OperatorLink::Open(config));
  return std::unique_ptr<Admin>(new Admin(std::make_unique<Connection>(std::move(link))));
}

Admin::Admin(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}

Admin::~Admin() {
  if (connection_->link->in_child()) internal::LeakInChild(std::move(connection_));
}

Result<JobStatus> Admin::GetStatus() {
  GW_ASSIGN(const Buffer answer, connection_->Ask(rpc::Method::GetStatus, {}, "status"));
  GW_ASSIGN(const auto reply, wire::Unpack<fb::StatusReplyT>(answer.text()));
  cluster::View view;
  if (!reply.view || !reply.scheduler || !reply.own ||
      reply.scheduler->standing != cluster::Standing::Active || !view.Apply(*reply.view).ok() ||
      reply.heartbeats.size() != view.members.size()) {
    return Status(Code::kInternal, "the scheduler's status is malformed");
  }
  JobStatus status{view.State(),
                   view.summary.failure,
                   {DescribeNode(view, *reply.scheduler, *reply.own)},
                   view.summary.last_checkpoint};
  for (const TableTally& table : cluster::UnpackTables(reply.tables))
    status.tables.push_back(table.counters);
  status.nodes.front().address = connection_->link->config().scheduler;
  auto heartbeat = reply.heartbeats.begin();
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
