// What sparse and dense shards have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "table/row_store.h"
#include "table/shard.h"
#include "table/updater.h"

namespace gradwire::table {

class ShardBase : public Shard {
 public:
  ShardBase(Spec spec, std::unique_ptr<Updater> updater)
      : spec_(std::move(spec)),
        updater_(std::move(updater)),
        learning_rate_(spec_.learning_rate()) {}

  const Spec& spec() const final { return spec_; }
  double learning_rate() const final { return learning_rate_; }
  void SetLearningRate(double lr) final { learning_rate_ = lr; }
  void Retune(const Spec& spec) override { spec_ = spec; }
  Status LoadValues(const RowBatch& batch) final;
  const Updater& updater() const { return *updater_; }

 protected:
  // The error for a batch that Load cannot take.
  Status Misfit(const RowBatch& batch) const;

 private:
  Spec spec_;
  std::unique_ptr<Updater> updater_;
  double learning_rate_;
};

class SnapshotBase : public Snapshot {
 public:
  explicit SnapshotBase(const ShardBase& shard)
      : spec_(shard.spec()),
        learning_rate_(shard.learning_rate()),
        state_size_(shard.updater().StateSize(spec_.options.dim)) {}

  const Spec& spec() const final { return spec_; }
  double learning_rate() const final { return learning_rate_; }
  size_t state_size() const final { return state_size_; }

 protected:
  static bool Wants(Column asked, Column column) {
    return asked == Column::kAll || asked == column;
  }

 private:
  Spec spec_;
  double learning_rate_;
  size_t state_size_;
};

std::unique_ptr<Shard> NewDenseShard(const Spec& spec, std::unique_ptr<Updater> updater,
                                     std::shared_ptr<PagePool> pool);
std::unique_ptr<Shard> NewSparseShard(const Spec& spec, std::unique_ptr<Updater> updater,
                                      uint32_t partitions, const std::shared_ptr<PagePool>& pool);
std::unique_ptr<Snapshot> NewSparseSnapshot(const ShardBase& shard, RowStore& rows,
                                            RowStore& candidates, uint64_t latest_stamp);

}  // namespace gradwire::table
