// The job as the scheduler publishes it (View), and one node's place in that job (Membership).
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/table_stats.h"
#include "gradwire/cluster.h"
#include "gradwire/config.h"
#include "rpc/message.h"
#include "schemas/control_generated.h"

namespace gradwire::cluster {

using Layout = fb::LayoutT;
using MemberRecord = fb::MemberT;
using fb::Phase;
using fb::Standing;

// These two convert counters to and from the list that a Heartbeat carries.
std::vector<uint64_t> PackCounters(const Counters& counters);
Counters UnpackCounters(const std::vector<uint64_t>& values);
using PackedTables = std::vector<std::unique_ptr<fb::TableCountT>>;
PackedTables PackTables(const std::vector<TableTally>& tables);
std::vector<TableTally> UnpackTables(const PackedTables& packed);

Layout LayoutOf(const Config& config);
// The group of a worker. Ranks beyond those that the job started with go to the groups in turn.
int WorkerGroup(const Layout& layout, int rank);
inline int ServerGroupOfWorker(const Layout& layout, int rank) {
  return WorkerGroup(layout, rank) / (layout.worker_groups / layout.server_groups);
}

// Whether the member has a running process, as far as the scheduler knows.
inline bool Present(const MemberRecord& member) {
  return member.standing == Standing::Active || member.standing == Standing::Draining;
}
// Whether the job counts on the member, which is either running or awaited after its death.
inline bool Belongs(const MemberRecord& member) {
  return Present(member) || member.standing == Standing::Awaited;
}
// Whether the member is gone by choice: a worker after Finish or Leave, or a drained server.
bool LeftFreely(const MemberRecord& member);
// Whether the member is a worker that died and that the job went on without.
inline bool Dropped(const MemberRecord& member) {
  return member.standing == Standing::Left && !LeftFreely(member);
}
rpc::Peer InboxOf(const MemberRecord& member);

// Every node is told of the servers and of the workers below this rank. So a small job never waits
// for a look-up, and the nodes of a large one do not all ask for worker/0 at once.
inline constexpr int kWorkersKnownToAll = 16;
// Each heartbeat lists the workers that its sender follows. Past this many, a node follows all.
inline constexpr size_t kMostFollowed = 256;

inline bool KnownToAll(NodeId id) {
  return id.role != Role::kWorker || id.rank < kWorkersKnownToAll;
}

// Which members a node is told of. Telling every node of every other would have quadratic cost.
struct NodeSet {
  bool empty() const { return !everyone && nodes.empty(); }
  bool Has(NodeId id) const { return everyone || nodes.contains(id); }
  bool Overlaps(const NodeSet& other) const {
    return other.everyone ? !empty()
                          : std::ranges::any_of(other.nodes, [this](NodeId id) { return Has(id); });
  }
  void Add(const NodeSet& other) {
    nodes.insert(other.nodes.begin(), other.nodes.end());
    if (other.everyone || everyone) *this = {.everyone = true};
  }

  bool everyone = false;  // If this is set, `nodes` is ignored.
  std::set<NodeId> nodes;
};

// The job as the scheduler publishes it. The scheduler's own view has the record of every member. A
// node's copy has only its own record and those of the members that it follows.
struct View {
  // The records of the members `told`, and the placements and events that are newer than `version`.
  fb::ChangesT Since(uint64_t version, const std::vector<NodeId>& told) const;
  // Checks and applies changes from the scheduler. After an error the view must not be used.
  Status Apply(const fb::ChangesT& changes);

  bool Follows(NodeId id) const { return KnownToAll(id) || followed.Has(id); }
  // Whether Find can be trusted for these nodes, so that null means that the job has no such node.
  bool Knows(NodeId id) const { return Follows(id) || id.rank >= summary.worker_ranks; }
  bool Knows(const NodeSet& wanted) const;
  // The part of `wanted` that this view does not follow yet, or everyone if that would be too many.
  NodeSet Lacking(NodeSet wanted) const;

  const MemberRecord* Find(NodeId id) const;
  const MemberRecord& Server(int rank) const { return members.at({Role::kServer, rank}); }
  rpc::Peer LaneOf(const fb::Copy& copy) const;
  // The nodes of `role` in this view that belong to the job, in the order of their ranks.
  std::vector<NodeId> Nodes(Role role) const;
  Status Failure() const;
  ClusterState State() const;

  fb::SummaryT summary;
  Layout layout;
  std::map<NodeId, MemberRecord> members;
  std::vector<fb::PlacementT> placements;  // By partition; empty until the job starts.
  std::deque<fb::JobEventT> events;        // A node's view has only the new events.
  NodeSet followed;  // The members that this view has beyond those KnownToAll.
  // Only on a server. By worker rank: the latest generation that has finished, or 0 if none has.
  std::vector<uint32_t> departed;
};

// One node's place in the job: its view, its own record, and whether the job has ended for it. Each
// change publishes a new, immutable Membership, which the node's loops share.
struct Membership {
  bool started() const { return view.summary.phase != Phase::Starting; }
  ClusterState State() const;

  View view;
  MemberRecord self;            // The node's own record, as of its registration.
  bool scheduler_away = false;  // The scheduler has died or fallen silent, and is not back yet.
  std::optional<Status> end;    // Set once the job has ended for this node. Ok if it went well.
};
using MembershipListener = std::function<void(const std::shared_ptr<const Membership>&)>;

// The error for a call that is made, or is still pending, once Membership::end is set.
Status EndCause(const Status& end);

}  // namespace gradwire::cluster
