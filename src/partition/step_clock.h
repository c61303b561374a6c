#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "cluster/view.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

using fb::Presence;

// Which steps each worker has sealed on one partition, and which each worker group has applied. Its
// size does not depend on how far the workers are apart.
//
// A worker sends its Step only when every partition has acknowledged that step's pushes, so a step
// that is sealed anywhere is whole everywhere, and may be sealed on the worker's behalf. A restart,
// a dropped worker and a checkpoint use this to bring all partitions to one step without a vote.
class StepClock {
 public:
  StepClock(const cluster::Layout& layout, int server_group);

  int GroupOf(int rank) const { return cluster::WorkerGroup(layout_, rank); }
  // Whether the rank is in the quorum, with this generation or an older one.
  bool Has(int rank, uint32_t generation) const;
  // Whether this generation has been fenced, has left or has been replaced, and so may not write.
  bool Excludes(int rank, uint32_t generation) const;
  bool HasLeft(int rank, uint32_t generation) const;
  fb::RankClock clock(int rank) const;
  uint64_t applied(int group) const;
  // floor() counts the steps that every group has applied, and lead() the furthest worker's steps.
  uint64_t floor() const;
  uint64_t lead() const { return lead_; }
  // The awaited workers of `group`, or of any group, that have not reached step `steps`.
  std::vector<NodeId> Behind(std::optional<int> group, uint64_t steps) const;
  int Contributors(int group, uint64_t step) const;

  // Except for Join, the calls in this block need a rank that is in the quorum.
  void EndStep(int rank, uint64_t step, uint64_t turns);
  void Idle(int rank);
  void Hear(int rank, uint64_t steps);
  // A newcomer holds its group at the group's current step, until Skip names its own first step.
  void Join(int rank, uint32_t generation);
  // Takes over what the rank has sealed and heard on other partitions.
  void Resume(const fb::RankClock& highest);
  // The rank has no part in the steps before `step` that it has not sealed.
  void Skip(int rank, uint64_t step);

  // Fence and Leave ignore a rank of another server group, and a generation that was replaced.
  void Fence(int rank, uint32_t generation);
  void Leave(int rank, uint32_t generation, uint64_t sealed);
  // The rank gives empty steps up to `steps`, and is no longer idle.
  void Level(int rank, uint64_t steps);
  // Puts the ranks of `clocks` at their steps, and every other rank at the lowest of those steps.
  void Rewind(const std::vector<fb::RankClock>& clocks);

  // How many steps each group may have applied by now.
  std::map<int, uint64_t> Due() const;
  void SetApplied(int group, uint64_t steps);

  // No step is due while a save holds the steps. Hold(0) ends the hold.
  void Hold(uint64_t save) { held_for_ = save; }
  uint64_t held_for() const { return held_for_; }
  // Seals what `clocks` has sealed, and returns the steps that its groups have applied.
  std::map<int, uint64_t> CatchUp(const fb::ClocksT& clocks);

  fb::ClocksT Save() const;
  void Load(const fb::ClocksT& clocks);

 private:
  static constexpr uint64_t kNoStep = std::numeric_limits<uint64_t>::max();
  // The fields are those of fb::RankClock.
  struct Rank {
    bool awaited() const { return presence == Presence::Training || presence == Presence::Fenced; }

    int group = 0;
    uint32_t generation = 1;
    uint64_t step = 0;
    uint64_t sealed = 0;
    uint64_t turns = 0;
    uint64_t heard = 0;
    Presence presence = Presence::Training;
  };

  // Returns null if the rank is of another server group, has left, or has a later generation.
  Rank* Departing(int rank, uint32_t generation);
  // Seals all of the rank's steps below `steps`.
  void Seal(int rank, uint64_t steps);

  const cluster::Layout layout_;
  const int server_group_;
  std::map<int, Rank> ranks_;
  std::map<int, uint64_t> applied_;    // How many steps each worker group has applied.
  std::vector<fb::Absence> absences_;  // Each reaches past its group's applied steps.
  uint64_t lead_ = 0;
  uint64_t held_for_ = 0;
};

}  // namespace gradwire::ps
