#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <vector>

#include "base/text.h"
#include "partition/op.h"
#include "partition/rows_codec.h"
#include "store/shard.h"

namespace gradwire::ps {

// What a lane's partitions have in common.
struct ShardContext {
  const store::OptimizerRegistry& optimizers;
  std::shared_ptr<store::PagePool> pages;
  std::vector<float> decoded;  // Scratch for 16-bit floats.
  // An empty shard of each table, by id. The table's shards on this lane are its siblings.
  std::map<uint64_t, std::unique_ptr<store::Shard>> patterns;
};

// An operation's keys and floats. They are valid while the operation lives, until the next Decode.
struct Rows {
  store::Keys keys;
  std::span<const float> values;
  std::span<const uint32_t> uses;
};

// What a lane has done for an operation on sparse rows ahead of it. Either field may be empty.
struct Prepared {
  store::FoundRows rows;
  Buffer reply;  // The operation's place in its request's reply.
};

// A table that a restore is filling has its id xor this mask.
inline constexpr uint64_t kIncoming = ~uint64_t{0};

// An asynchronous table's rows age by the steps of the furthest worker, whoever wrote them.
inline bool AgesByLead(const store::Spec& spec) {
  return std::holds_alternative<Async>(spec.options.consistency);
}

// Runs `work`, and returns what a custom optimizer throws in it as an error.
Status CatchOptimizerErrors(const auto& work) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    throw;  // The other replicas would not fail alike, so this replica cannot go on.
  } catch (...) {
    return Fail(Code::kInvalidArgument, "a custom optimizer threw: ", ExceptionText());
  }
}

// One partition's shard of each table, and the checks that a peer's bytes fit those tables.
// A shard is told how far the job has got only when it is handed out, so a step costs an idle table
// nothing.
class Shards {
 public:
  Shards(ShardContext& context, uint32_t partitions) : context_(context), partitions_(partitions) {}

  using Images = std::vector<std::unique_ptr<fb::TableImageT>>;

  const std::map<uint64_t, std::unique_ptr<store::Shard>>& all() const;
  // Returns null if there is no such table. The shard may still show rows that have expired.
  const store::Shard* Peek(uint64_t id) const;
  // The table with the lowest id that is at least `id`, or null.
  store::Shard* FirstFrom(uint64_t id) const;
  Result<store::Shard*> Find(uint64_t id) const;
  // The operation's table, unless that table has been dropped since the writer opened it.
  Result<store::Shard*> Find(const Op& op) const;
  bool synchronous() const;
  // Creates the table, or checks its options. A restored table takes these options, if they fit.
  Status Open(const store::Spec& spec);
  // Takes numbers as in store/tuning.h. A shard that gains velocities is replaced by a new one.
  Status Tune(uint64_t id, std::span<const double> numbers);

  // How often a table of this id has been dropped.
  uint32_t drops(uint64_t id) const;
  // Removes the table, and raises drops(id) to `count`.
  Status Drop(uint64_t id, uint32_t count);
  // These two expire idle rows. The first takes the floor and the lead of the StepClock.
  void SetSteps(uint64_t floor, uint64_t lead);
  void SetTime(uint64_t time) { time_ = std::clamp(time, time_, kLastTime); }
  uint64_t time() const { return time_; }
  // Whether any table here expires rows by time, or ever did.
  bool keeps_time() const { return keeps_time_; }

  // Adds an empty table, unless it is there already. Its id is xored with `mask`, so that a backup
  // can tell the rows of an incoming table from the rows of the table in use.
  Status Add(const fb::TableImageT& image, uint64_t mask = 0);
  // Gives an incoming table the options of the table that is open under its name, if any.
  Status Match(uint64_t id, const Shards& open);
  // Loads rows as a checkpoint has them, into a table that may now admit and evict otherwise.
  Status LoadSaved(uint64_t id, store::RowBatch rows, bool values_only);
  // Moves in every table of `incoming`, which the caller then clears. Other tables stay if open.
  void TakeOver(Shards& incoming);
  // As TakeOver, for tables with the options of those here. The rows that they lack stay.
  Status Overlay(Shards& incoming);
  void Clear();

  // Checks and reads the payload of an operation on rows, such as a pull or a push.
  Result<Rows> Decode(const Op& op, const store::Spec& spec) const;
  // Whether a write makes a table that this partition does not have yet.
  bool AddsShards(const Op& write) const;
  // Whether such a write, or one that carries rows, needs memory which the lane does not have.
  bool Grows(const Op& write) const;
  // The size of the reply to an operation that pulls sparse rows, and otherwise 0.
  size_t ReplyBytes(const Op& op) const;
  // The reply to a pull of `keys`.
  Buffer Read(const store::Shard& shard, store::Keys keys, const Prepared& prepared) const;
  // Checks that a batch of plain values has a table here, and fits that table's shape.
  Status CheckValues(const TableRows& batch) const;

  // Describes the table `only`, or every table.
  Images Describe(std::optional<uint64_t> only = {}) const;
  void Save(fb::PartitionImageT& image) const;
  Status Load(const fb::PartitionImageT& image);

 private:
  static constexpr uint64_t kLastTime = uint64_t{1} << 42;  // 139 years, which a Duration holds.

  Result<std::unique_ptr<store::Shard>> NewShard(const store::Spec& spec,
                                                 const store::OptimizerSettings& settings);
  store::Shard* Current(store::Shard& shard) const;
  Status Adopt(uint64_t id, const store::Spec& opened);

  ShardContext& context_;
  const uint32_t partitions_;
  std::map<uint64_t, std::unique_ptr<store::Shard>> shards_;
  std::map<uint64_t, fb::Origin> unopened_;   // Restored tables that no program has opened.
  std::map<uint64_t, fb::Origin> restored_;   // The tables that the last restore brought.
  std::map<uint64_t, uint64_t> saved_steps_;  // The steps of those tables' checkpoints.
  // These entries stay for good. Scattered among the remains of dropped shards, they would keep
  // those from going back to the system.
  std::pmr::monotonic_buffer_resource drops_memory_;
  std::pmr::map<uint64_t, uint32_t> drops_{&drops_memory_};
  uint64_t floor_ = 0;
  uint64_t lead_ = 0;
  uint64_t time_ = 0;
  bool keeps_time_ = false;
};

}  // namespace gradwire::ps
