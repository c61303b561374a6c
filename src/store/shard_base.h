// What sparse and dense shards have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "store/change_log.h"
#include "store/shard.h"
#include "store/updater.h"

namespace gradwire::store {

// An optimizer's settings, and the updater that was made from them.
struct ShardOptimizer {
  OptimizerSettings settings;
  std::unique_ptr<Updater> updater;
};

class ShardBase : public Shard {
 public:
  ShardBase(Spec spec, ShardOptimizer optimizer)
      : spec_(std::move(spec)), optimizer_(std::move(optimizer)) {}

  const Spec& spec() const final { return spec_; }
  const OptimizerSettings& settings() const final { return optimizer_.settings; }
  void Tune(const OptimizerSettings& settings) final;
  void TakeSpec(const Spec& spec) override { spec_ = spec; }
  Status Load(const RowBatch& batch) final;
  Status LoadValues(const RowBatch& batch) final;
  std::optional<Changes> ChangesSince(uint64_t save) final;
  std::vector<Changes> Periods() final;
  const Updater& updater() const { return *optimizer_.updater; }
  size_t state_size() const { return updater().StateSize(spec_.options.dim); }

 protected:
  // Does the work of Load for a batch whose rows have all their optimizer state.
  virtual Status LoadWhole(const RowBatch& batch) = 0;
  // The error for a batch whose sizes do not fit this table.
  Status Misfit(const RowBatch& batch) const;
  Status NoSuchKey(uint64_t key) const;

 private:
  virtual ChangeLog& change_log() = 0;
  // Sums `count` periods of change_log(), from the one at index `first`.
  virtual Changes ChangesIn(size_t first, size_t count) = 0;

  Spec spec_;
  ShardOptimizer optimizer_;
};

std::unique_ptr<Shard> NewDenseShard(const Spec& spec, ShardOptimizer optimizer,
                                     std::shared_ptr<PagePool> pool);
std::unique_ptr<Shard> NewSparseShard(const Spec& spec, ShardOptimizer optimizer,
                                      uint32_t partitions, const std::shared_ptr<PagePool>& pool);

}  // namespace gradwire::store
