#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string_view>
#include <vector>

#include "partition/op.h"
#include "partition/rows_codec.h"
#include "store/shard.h"

namespace gradwire::ps {

// What a lane's partitions have in common.
struct ShardContext {
  const store::OptimizerRegistry& optimizers;
  std::shared_ptr<store::PagePool> pages;
  std::vector<float> decoded;  // Scratch for 16-bit floats.
};

// An operation's keys and floats. They are valid as long as the operation, until the next Decode.
struct Rows {
  store::Keys keys;
  std::span<const float> values;
};

// The mask of a table that a restore is filling.
inline constexpr uint64_t kIncoming = ~uint64_t{0};

// One partition's shard of each table, and the checks between them and a peer's bytes.
class Shards {
 public:
  Shards(ShardContext& context, uint32_t partitions) : context_(context), partitions_(partitions) {}

  using Images = std::vector<std::unique_ptr<fb::TableImageT>>;

  const std::map<uint64_t, std::unique_ptr<store::Shard>>& all() const { return shards_; }
  Result<store::Shard*> Find(uint64_t id) const;
  // The operation's table, unless the writer's handle is of one that has been dropped.
  Result<store::Shard*> Find(const Op& op) const;
  bool synchronous() const;
  // Creates the table, or checks its options. A restored table takes these options, if they fit.
  Status Open(const store::Spec& spec);
  // Takes numbers as in table/tuning.h. A shard that gains velocities is replaced by a new one.
  Status Tune(uint64_t id, std::span<const double> numbers);

  // How often a table of this id has been dropped.
  uint32_t drops(uint64_t id) const;
  // Removes the table, and raises drops(id) to `count`.
  Status Drop(uint64_t id, uint32_t count);
  std::vector<fb::DropCount> SaveDrops() const;

  // Adds an empty table, unless it is there. Its id here is its own xor `mask`, so that a replica
  // can tell the rows of an incoming table from those of the one in use.
  Status Add(const fb::TableImageT& image, uint64_t mask = 0);
  // Gives an incoming table the options of the one that is open under its name, if there is one.
  Status Match(uint64_t id, const Shards& open);
  // Takes all the tables of `incoming`, and keeps only the open ones among the others.
  void TakeOver(Shards& incoming);
  void Clear();

  // For a pull, a push, a set or an erase.
  Result<Rows> Decode(const Op& op, const store::Spec& spec) const;
  // Whether a write that carries rows needs memory which the lane does not have already.
  bool Grows(const Op& write) const;
  // The reply to a pull of `keys`.
  Buffer Read(const store::Shard& shard, store::Keys keys) const;
  // The table of a batch of plain values, whose keys and sizes it checks.
  Result<store::Shard*> FindFor(const TableRows& batch) const;

  // Of one table, or of all.
  Images Describe(std::optional<uint64_t> only = {}) const;

 private:
  Result<std::unique_ptr<store::Shard>> NewShard(const store::Spec& spec,
                                                 const store::OptimizerSettings& settings) const;
  Status Adopt(uint64_t id, const store::Spec& opened);

  ShardContext& context_;
  const uint32_t partitions_;
  std::map<uint64_t, std::unique_ptr<store::Shard>> shards_;
  std::map<uint64_t, fb::Origin> unopened_;  // Restored tables that no program has opened.
  std::set<uint64_t> restored_;              // Those that the last restore brought.
  std::map<uint64_t, uint32_t> drops_;
};

}  // namespace gradwire::ps
