#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <vector>

#include "cluster/view.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

// Which steps each worker has sealed on one partition, and which each worker group has applied.
//
// A worker sends its Step only when every partition has acknowledged that step's pushes. So a step
// that is sealed anywhere is whole everywhere, and may be sealed on the worker's behalf. That is
// how a restarted worker, and a checkpoint, bring all partitions to one step without a vote.
class Quorum {
 public:
  Quorum(const cluster::Layout& layout, int server_group);

  int GroupOf(int rank) const { return cluster::WorkerGroup(layout_, rank); }
  // It takes part, with this generation or an older one that it is about to replace.
  bool Has(int rank, uint32_t generation) const;
  bool HasLeft(int rank, uint32_t generation) const;
  uint64_t step(int rank) const;
  uint64_t applied(int group) const;
  // The steps that every group has applied.
  uint64_t floor() const;
  // Those of `group`, or of any, that have not reached step `steps`.
  std::vector<NodeId> Behind(std::optional<int> group, uint64_t steps) const;
  int Contributors(int group, uint64_t step) const;

  void Seal(int rank, uint64_t step);
  // A newcomer holds its group at the step that it is in, until Resume names the newcomer's first.
  void Join(int rank, uint32_t generation);
  void Resume(int rank, uint64_t sealed, uint64_t step);
  void Leave(int rank, uint32_t generation);
  void Rewind(uint64_t step);

  // How many steps each group may have applied by now.
  std::map<int, uint64_t> Due() const;
  void SetApplied(int group, uint64_t steps);

  // While held, no step is due.
  void Hold(uint64_t save) { held_for_ = save; }
  uint64_t held_for() const { return held_for_; }
  // Seals what `clocks` has sealed, and returns the steps that its groups have applied.
  std::map<int, uint64_t> CatchUp(const fb::ClocksT& clocks);

  fb::ClocksT Save() const;
  void Load(const fb::ClocksT& clocks);

 private:
  static constexpr uint64_t kNoStep = std::numeric_limits<uint64_t>::max();
  struct Rank {
    int group = 0;
    uint32_t generation = 1;
    uint64_t step = 0;
    uint64_t sealed = 0;
    bool left = false;
  };

  const cluster::Layout layout_;
  std::map<int, Rank> ranks_;
  std::map<int, uint64_t> applied_;
  std::map<std::pair<int, uint64_t>, int> seals_;  // By group and step.
  uint64_t held_for_ = 0;
};

// Raises `highest` to what `clocks` has.
void MergeClocks(const fb::ClocksT& clocks, fb::ClocksT& highest);

}  // namespace gradwire::ps
