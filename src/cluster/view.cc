#include "cluster/view.h"

#include <array>
#include <bit>
#include <ranges>

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire {

std::string_view ToString(NodeState state) {
  constexpr std::array<std::string_view, 3> kNames = {"starting", "ready", "finished"};
  return kNames.at(static_cast<size_t>(state));
}

std::string_view ToString(EventKind kind) {
  constexpr std::array<std::string_view, 6> kNames = {
      "node_timeout", "scheduler_timeout", "scaling_begun", "scaling_done", "checkpoint", "user"};
  const auto index = static_cast<size_t>(kind);
  return index < kNames.size() ? kNames[index] : "unknown";
}

std::string_view ToString(ClusterState state) {
  constexpr std::array<std::string_view, 6> kNames = {
      "starting", "ready", "node_timeout", "scaling", "scheduler_recovery", "exit"};
  return kNames.at(static_cast<size_t>(state));
}

namespace cluster {
namespace {

using CounterValues = std::array<uint64_t, sizeof(Counters) / sizeof(uint64_t)>;

bool Usable(const Layout& layout) {
  const auto within = [](int value, int least, int most) {
    return value >= least && value <= most;
  };
  return within(layout.workers, 1, limits::kNodesPerRole) &&
         within(layout.servers, 0, limits::kNodesPerRole) &&
         within(layout.worker_groups, 1, layout.workers) &&
         within(layout.server_groups, 1, layout.worker_groups) &&
         layout.worker_groups % layout.server_groups == 0 &&
         within(layout.partitions, 1, limits::kPartitions) && layout.sync_freq >= 1;
}

}  // namespace

std::vector<uint64_t> PackCounters(const Counters& counters) {
  const auto values = std::bit_cast<CounterValues>(counters);
  return {values.begin(), values.end()};
}

Counters UnpackCounters(const std::vector<uint64_t>& values) {
  CounterValues known{};
  std::copy_n(values.begin(), std::min(values.size(), known.size()), known.begin());
  return std::bit_cast<Counters>(known);
}

PackedTables PackTables(const std::vector<TableTally>& tables) {
  PackedTables packed;
  for (const TableTally& table : tables) {
    const auto& [name, rows, bytes, admissions, evictions] = table.counters;
    wire::Append(packed, {.name = name,
                          .rows = rows,
                          .bytes = bytes,
                          .admissions = admissions,
                          .evictions = evictions,
                          .partitions = table.partitions});
  }
  return packed;
}

std::vector<TableTally> UnpackTables(const PackedTables& packed) {
  std::vector<TableTally> tables;
  for (const auto& table : packed | std::views::take(limits::kTables)) {
    tables.push_back({{table->name.substr(0, limits::kNameBytes), table->rows, table->bytes,
                       table->admissions, table->evictions},
                      table->partitions});
  }
  return tables;
}

Layout LayoutOf(const Config& config) {
  return {.workers = config.workers,
          .servers = config.servers,
          .worker_groups = config.worker_groups,
          .server_groups = config.server_groups,
          .partitions = config.partitions,
          .replicas = config.replicas,
          .sync_freq = config.sync_freq};
}

int WorkerGroup(const Layout& layout, int rank) {
  return rank < layout.workers
             ? static_cast<int>(int64_t{rank} * layout.worker_groups / layout.workers)
             : rank % layout.worker_groups;
}

bool LeftFreely(const MemberRecord& member) {
  return member.standing == Standing::Left &&
         (member.finished || wire::UnpackNode(member.node).role == Role::kServer);
}

rpc::Peer InboxOf(const MemberRecord& member) {
  return {wire::UnpackNode(member.node).ToString(), {member.host, member.port}, member.incarnation};
}

fb::ChangesT View::Since(uint64_t version, const std::vector<NodeId>& told) const {
  fb::ChangesT changes;
  changes.summary = std::make_unique<fb::SummaryT>(summary);
  changes.layout = std::make_unique<Layout>(layout);
  for (const NodeId id : told) wire::Append(changes.members, members.at(id));
  for (const fb::PlacementT& placement : placements) {
    if (placement.version > version) wire::Append(changes.placements, placement);
  }
  for (auto event = std::ranges::upper_bound(events, version, {}, &fb::JobEventT::version);
       event != events.end(); ++event) {
    wire::Append(changes.events, *event);
  }
  return changes;
}

Status View::Apply(const fb::ChangesT& changes) {
  Status malformed(Code::kInternal, "the scheduler's view of the job is malformed");
  if (!changes.summary || !changes.layout || !Usable(*changes.layout) ||
      changes.summary->phase > Phase::MAX || changes.summary->worker_ranks < 0 ||
      changes.summary->worker_ranks > limits::kNodesPerRole) {
    return malformed;
  }
  summary = *changes.summary;
  layout = *changes.layout;
  for (const auto& member : changes.members) {
    if (member->standing > Standing::MAX) return malformed;
    members[wire::UnpackNode(member->node)] = *member;
  }
  if (!changes.placements.empty() || !placements.empty()) {
    const size_t count = static_cast<size_t>(layout.partitions) * layout.server_groups;
    if (count > placements.size() + changes.placements.size()) return malformed;
    placements.resize(count);
  }
  for (const auto& placement : changes.placements) {
    if (placement->partition >= placements.size()) return malformed;
    placements[placement->partition] = *placement;
  }
  const auto exists = [this](const fb::Copy& copy) {
    const MemberRecord* server = Find({Role::kServer, copy.server()});
    return server != nullptr && copy.lane() < server->lane_ports.size();
  };
  for (const fb::PlacementT& placement : placements) {
    if (placement.copies.empty() || !std::ranges::all_of(placement.copies, exists))
      return malformed;
  }
  for (const fb::Departure& departure : changes.departures) {
    if (departure.rank() < 0 || departure.rank() >= summary.worker_ranks) return malformed;
    if (std::ssize(departed) <= departure.rank()) departed.resize(summary.worker_ranks);
    departed[departure.rank()] = departure.generation();
  }
  for (const auto& event : changes.events) {
    if (event->kind <= static_cast<uint8_t>(EventKind::kUser)) events.push_back(*event);
  }
  return {};
}

bool View::Knows(const NodeSet& wanted) const {
  if (wanted.everyone) return followed.everyone || summary.worker_ranks <= kWorkersKnownToAll;
  return std::ranges::all_of(wanted.nodes, [this](NodeId id) { return Knows(id); });
}

NodeSet View::Lacking(NodeSet wanted) const {
  if (followed.everyone) return {};
  std::erase_if(wanted.nodes,
                [this](NodeId id) { return Follows(id) || id.rank >= limits::kNodesPerRole; });
  if (followed.nodes.size() + wanted.nodes.size() > kMostFollowed) return {.everyone = true};
  return wanted;
}

const MemberRecord* View::Find(NodeId id) const {
  const auto found = members.find(id);
  return found == members.end() ? nullptr : &found->second;
}

rpc::Peer View::LaneOf(const fb::Copy& copy) const {
  const MemberRecord& server = Server(copy.server());
  rpc::Peer lane = InboxOf(server);
  lane.address.port = server.lane_ports[copy.lane()];
  return lane;
}

std::vector<NodeId> View::Nodes(Role role) const {
  if (role == Role::kScheduler) return {NodeId{}};
  std::vector<NodeId> nodes;
  for (const auto& [id, member] : members) {
    if (id.role > role) break;
    if (id.role == role && Belongs(member)) nodes.push_back(id);
  }
  return nodes;
}

Status View::Failure() const { return wire::UnpackStatus(summary.failure_code, summary.failure); }

ClusterState View::State() const {
  if (summary.phase == Phase::Starting) return ClusterState::kStarting;
  if (summary.phase != Phase::Running) return ClusterState::kExit;
  if (summary.troubled) return ClusterState::kNodeTimeout;
  return summary.scaling ? ClusterState::kScaling : ClusterState::kReady;
}

ClusterState Membership::State() const {
  if (end) return ClusterState::kExit;
  return scheduler_away ? ClusterState::kSchedulerRecovery : view.State();
}

Status EndCause(const Status& end) {
  return end.ok() ? Status(Code::kFailedPrecondition, "the job has ended") : end;
}

}  // namespace cluster
}  // namespace gradwire
