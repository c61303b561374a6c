// Which members a node is told of. Telling every node of every other would have quadratic cost.
#pragma once

#include <algorithm>
#include <cstddef>
#include <set>

#include "gradwire/node_id.h"

namespace gradwire::cluster {

// Every node is told of the servers and of the workers below this rank. So a small job never waits
// for a look-up, and the nodes of a large one do not all ask for worker/0 at once.
inline constexpr int kWorkersKnownToAll = 16;
// Each heartbeat lists the workers that its sender follows. Past this many, a node follows all.
inline constexpr size_t kMostFollowed = 256;

inline bool KnownToAll(NodeId id) {
  return id.role != Role::kWorker || id.rank < kWorkersKnownToAll;
}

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

}  // namespace gradwire::cluster
