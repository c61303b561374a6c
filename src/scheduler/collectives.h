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
  // Call when a node has finished or gone.
  void OnMembersChanged();
  // Tells calls received before `time` whom they wait for, and to ask again.
  void ReleaseHeld(Time time);

 private:
  struct Arrived {
    Call call;
    bool held = true;
    std::vector<uint8_t> value;
  };
  using Key = std::tuple<std::string, uint8_t, int>;  // Name, roles and group.
  // A node's threads may be at one barrier together. They pass it one after the other.
  using Meeting = std::map<std::pair<NodeId, uint64_t>, Arrived>;

  std::vector<NodeId> Absent(const Key& key, const Meeting& meeting) const;
  void TryToComplete(std::map<Key, Meeting>::iterator found);

  Journal& journal_;
  std::map<Key, Meeting> meetings_;
};

}  // namespace gradwire::scheduler
