#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <utility>
#include <vector>

#include "cluster/view.h"
#include "partition/shards.h"

namespace gradwire::ps {

// The partition, in its slice's master group, that has the same keys as `partition`.
uint32_t MasterOf(const cluster::Layout& layout, uint32_t partition);
// Reads a table's spec, and refuses the options that do not work across several server groups.
Result<store::Spec> ParseSpec(std::string_view json, const cluster::Layout& layout);

// Keeps the server groups' copies of one slice in agreement. In each round a group sends the master
// its changes. The master adds them, and returns its values of the rows that any group has changed.
class Rounds {
 public:
  Rounds(const cluster::Layout& layout, uint32_t partition, Shards& shards);

  // Call Touch before rows are updated, and CountUpdate once for each push or step.
  void Touch(const store::Shard& shard, store::Keys keys);
  void CountUpdate() { ++updates_; }
  // Call for rows that every group is overwriting or erasing.
  void Overwritten(const store::Shard& shard, store::Keys keys, bool erased);
  void Forget(uint64_t table);

  // These are for a partition that is not the master. due() says whether a round should begin.
  bool due() const;
  bool flushed() const { return ended_ >= wanted_; }
  // The number of the round that is under way, or 0, and that round's changes.
  uint64_t open_round() const { return begun_ > ended_ ? begun_ : 0; }
  const Buffer& outgoing() const { return outgoing_; }
  void Flush();
  void Begin();
  Status End(const Op& op);

  // These are for the master.
  Status Merge(const Op& op);
  Buffer Answer(const Op& merge) const;

  fb::RoundsImageT Save() const;
  Status Load(const fb::RoundsImageT& image);

 private:
  using RowName = std::pair<uint64_t, uint64_t>;  // The table and the key.
  struct Owed {
    std::set<RowName> changed;   // The rows that have changed since the group's latest round.
    std::set<RowName> answered;  // The rows that answer that round, which the group may repeat.
  };

  std::vector<float> Value(const RowName& row) const;
  void AddToBatches(const RowName& row, std::span<const float> values,
                    std::vector<TableRows>& batches) const;

  Shards& shards_;
  const uint64_t sync_freq_;
  const bool is_master_;
  std::map<int, Owed> owed_;  // The master has an entry for each other server group.

  uint64_t begun_ = 0;  // These two count rounds. ended_ <= begun_ <= ended_ + 1.
  uint64_t ended_ = 0;
  uint64_t wanted_ = 0;                          // The round whose end a Flush waits for.
  uint64_t updates_ = 0;                         // The pushes and steps since the last round began.
  std::map<RowName, std::vector<float>> bases_;  // A row's change is its value less its base.
  Buffer outgoing_;
};

}  // namespace gradwire::ps
