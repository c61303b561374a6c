// The job as the scheduler publishes it.
#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "cluster/node_set.h"
#include "gradwire/cluster.h"
#include "gradwire/config.h"
#include "rpc/message.h"
#include "schemas/control_generated.h"

namespace gradwire::cluster {

using Layout = fb::LayoutT;
using MemberRecord = fb::MemberT;
using fb::Phase;
using fb::Standing;

// As a Heartbeat carries them.
std::vector<uint64_t> PackCounters(const Counters& counters);
Counters UnpackCounters(const std::vector<uint64_t>& values);

Layout LayoutOf(const Config& config);
// A rank beyond those that the job started with goes to the groups in turn.
int WorkerGroup(const Layout& layout, int rank);
inline int ServerGroupOfWorker(const Layout& layout, int rank) {
  return WorkerGroup(layout, rank) / (layout.worker_groups / layout.server_groups);
}

// It has a running process, as far as the scheduler knows.
inline bool Present(const MemberRecord& member) {
  return member.standing == Standing::Active || member.standing == Standing::Draining;
}
// The job counts on it.
inline bool Belongs(const MemberRecord& member) {
  return Present(member) || member.standing == Standing::Awaited;
}
// It asked to go, unlike a worker that was dropped.
bool LeftFreely(const MemberRecord& member);
// A worker that died, and that the job went on without.
inline bool Dropped(const MemberRecord& member) {
  return member.standing == Standing::Left && !LeftFreely(member);
}
rpc::Peer InboxOf(const MemberRecord& member);

// The scheduler's own has every member. A node's has those that it follows.
struct View {
  // The members `told`, and what else changed after `version`.
  fb::ChangesT Since(uint64_t version, const std::vector<NodeId>& told) const;
  // After an error the view is not to be used.
  Status Apply(const fb::ChangesT& changes);

  bool Follows(NodeId id) const { return KnownToAll(id) || followed.Has(id); }
  // Find would give these if the job had them.
  bool Knows(NodeId id) const { return Follows(id) || id.rank >= summary.worker_ranks; }
  bool Knows(const NodeSet& interest) const;
  // What of `interest` this view has yet to follow.
  NodeSet Lacking(NodeSet interest) const;

  const MemberRecord* Find(NodeId id) const;
  const MemberRecord& Server(int rank) const { return members.at({Role::kServer, rank}); }
  rpc::Peer LaneOf(const fb::Copy& copy) const;
  // Those of a role that belong to the job, by rank.
  std::vector<NodeId> Nodes(Role role) const;
  Status Failure() const;
  ClusterState State() const;

  fb::SummaryT summary;
  Layout layout;
  std::map<NodeId, MemberRecord> members;
  std::vector<fb::PlacementT> placements;  // By partition; empty until the job starts.
  std::deque<fb::JobEventT> events;        // The latest on the scheduler; on a node, the new ones.
  NodeSet followed;
  // On a server, by rank: the latest generation of each worker that has finished, or 0.
  std::vector<uint32_t> departed;
};

// What one node knows. Each change makes a new one, which the node's loops share.
struct Membership {
  bool started() const { return view.summary.phase != Phase::Starting; }
  ClusterState State() const;

  View view;
  MemberRecord self;
  bool scheduler_away = false;
  // Set when the job is over for this node; ok if it went well.
  std::optional<Status> end;
};
using MembershipListener = std::function<void(const std::shared_ptr<const Membership>&)>;

// Why a call cannot go on once `end` is set.
Status EndCause(const Status& end);

}  // namespace gradwire::cluster
