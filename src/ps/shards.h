#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "ps/op.h"
#include "ps/rows_codec.h"
#include "table/shard.h"

namespace gradwire::ps {

// What a lane's partitions have in common.
struct ShardContext {
  const table::OptimizerRegistry& optimizers;
  std::shared_ptr<table::PagePool> pages;
  std::vector<float> decoded;  // Scratch for 16-bit floats.
};

// An operation's keys and floats. They are valid as long as the operation, until the next Decode.
struct Rows {
  table::Keys keys;
  std::span<const float> values;
};

// One partition's shard of each table, and the checks between them and a peer's bytes.
class Shards {
 public:
  Shards(ShardContext& context, uint32_t partitions) : context_(context), partitions_(partitions) {}

  const std::map<uint64_t, std::unique_ptr<table::Shard>>& all() const { return shards_; }
  Result<table::Shard*> Find(uint64_t id) const;
  // Does nothing if the table exists with this spec.
  Result<table::Shard*> Create(const table::Spec& spec);
  Status Clear(uint64_t id);

  // For a pull, a push, a set or an erase.
  Result<Rows> Decode(const Op& op, const table::Spec& spec) const;
  // The reply to a pull of `keys`.
  Buffer Read(const table::Shard& shard, table::Keys keys) const;
  // The table of a batch of plain values, whose keys and sizes it checks.
  Result<table::Shard*> FindFor(const TableRows& batch) const;

  std::vector<std::unique_ptr<fb::TableImageT>> Describe() const;

 private:
  ShardContext& context_;
  const uint32_t partitions_;
  std::map<uint64_t, std::unique_ptr<table::Shard>> shards_;
};

// Names the table and the key of the first NaN or infinity, if the table checks.
Status CheckFinite(const table::Spec& spec, const Rows& gradients);

}  // namespace gradwire::ps
