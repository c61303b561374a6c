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

// Keeps the server groups' copies of one slice together. In each round a group sends the master its
// changes; the master adds them and returns its values of the rows that anyone has changed.
class Rounds {
 public:
  Rounds(const cluster::Layout& layout, uint32_t partition, Shards& shards);

  // Call before rows are updated, and after each push or step.
  void Touch(const store::Shard& shard, store::Keys keys);
  void CountUpdate() { ++updates_; }
  // Call for rows that every group is overwriting or erasing.
  void Overwritten(const store::Shard& shard, store::Keys keys, bool erased);
  void Forget(uint64_t table);

  // Away from the master.
  bool due() const;
  bool flushed() const { return ended_ >= wanted_; }
  // The number of the round that is under way, or 0, and its changes.
  uint64_t open_round() const { return begun_ > ended_ ? begun_ : 0; }
  const Buffer& outgoing() const { return outgoing_; }
  void Flush();
  void Begin();
  Status End(const Op& op);

  // On the master.
  Status Merge(const Op& op);
  Buffer Answer(const Op& merge) const;

  fb::RoundsImageT Save() const;
  Status Load(const fb::RoundsImageT& image);

 private:
  using RowName = std::pair<uint64_t, uint64_t>;  // Table and key.
  struct Owed {
    std::set<RowName> changed;
    std::set<RowName> answered;  // In its latest round, which it may repeat.
  };

  std::vector<float> Value(const RowName& row) const;
  void Add(const RowName& row, std::span<const float> values,
           std::vector<TableRows>& batches) const;

  Shards& shards_;
  const uint64_t sync_freq_;
  const bool follows_;
  std::map<int, Owed> owed_;

  uint64_t begun_ = 0;
  uint64_t ended_ = 0;
  uint64_t wanted_ = 0;
  uint64_t updates_ = 0;
  std::map<RowName, std::vector<float>> bases_;  // A row's change is its value less this.
  Buffer outgoing_;
};

}  // namespace gradwire::ps
