#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Barriers and all-gathers. Each is a set of nodes that have arrived, so a repeated arrival counts
// once and a node that leaves the job is no longer waited for. Arrivals are not stored: after a
// restart of the scheduler, the nodes that still wait repeat them.
class Collectives {
 public:
  explicit Collectives(Journal& journal) : journal_(journal) {}

  void Arrive(const Call& call, fb::ArrivalT arrival);
  void Withdraw(const Call& call, const fb::ItemT& item);
  // Call when a node has come, finished or gone.
  void OnMembersChanged();
  // Tells calls received before `time` whom they wait for, and to ask again.
  void ReleaseHeld(Time time);

 private:
  struct Arrived {
    Call call;
    bool held = true;
    std::vector<uint8_t> value;
    bool brief = false;
  };
  using Key = std::tuple<std::string, uint8_t, int>;  // Name, roles and group.
  struct Meeting {
    // A node's threads may be at one barrier together. They pass it one after the other.
    std::map<std::pair<NodeId, uint64_t>, Arrived> arrivals;
    NodeId first_absent;  // Nobody before this one is absent, so the search goes on from here.
  };

  bool IsAbsent(const Key& key, const Meeting& meeting, NodeId id) const;
  std::vector<NodeId> Absent(const Key& key, const Meeting& meeting, size_t most) const;
  void Complete(Meeting& meeting);
  void TryToComplete(std::map<Key, Meeting>::iterator found);

  Journal& journal_;
  std::map<Key, Meeting> meetings_;
  uint64_t reviewed_ = 0;  // A version of the view.
};

}  // namespace gradwire::scheduler
