// What sparse and dense shards have in common.
#pragma once

#include <cstdint>
#include <memory>
#include <utility>

#include "store/capacity.h"
#include "store/change_log.h"
#include "store/shard.h"
#include "store/updater.h"

namespace gradwire::store {

// An optimizer's settings, and the updater that was made from them.
struct ShardOptimizer {
  OptimizerSettings settings;
  std::shared_ptr<const Updater> updater;
};

// What the shards of one table on one lane have in common, apart from their optimizer.
struct Definition {
  Spec spec;
  uint32_t partitions;
  Capacity capacity;
  std::shared_ptr<PagePool> pool;
};
std::shared_ptr<const Definition> Define(const Spec& spec, const ShardOptimizer& optimizer,
                                         uint32_t partitions, std::shared_ptr<PagePool> pool);

class ShardBase : public Shard {
 public:
  ShardBase(std::shared_ptr<const Definition> definition,
            std::shared_ptr<const ShardOptimizer> optimizer)
      : definition_(std::move(definition)), optimizer_(std::move(optimizer)) {}

  std::unique_ptr<Shard> NewSibling() const final;
  const Definition& definition() const { return *definition_; }
  const Spec& spec() const final { return definition_->spec; }
  const OptimizerSettings& settings() const final { return optimizer_->settings; }
  void Tune(const OptimizerSettings& settings) final;
  void TakeSpec(const Spec& spec) override;
  Status Load(const RowBatch& batch) final;
  Status LoadValues(const RowBatch& batch) final;
  std::optional<Changes> ChangesSince(uint64_t save) final;
  std::vector<Changes> Periods() final;
  // A snapshot shares these two, which would be most of the size of a small one.
  std::shared_ptr<const Spec> SharedSpec() const { return {definition_, &spec()}; }
  std::shared_ptr<const OptimizerSettings> SharedSettings() const {
    return {optimizer_, &settings()};
  }
  const Updater& updater() const { return *optimizer_->updater; }
  size_t state_size() const { return updater().StateSize(spec().options.dim); }

 protected:
  // Does the work of Load for a batch whose rows have all their optimizer state.
  virtual Status LoadWhole(const RowBatch& batch) = 0;
  // The error for a batch whose sizes do not fit this table.
  Status Misfit(const RowBatch& batch) const;
  Status NoSuchKey(uint64_t key) const;

 private:
  virtual ChangeLog& change_log() = 0;
  // Sums `count` periods of change_log(), from the one at index `first`.
  virtual Changes ChangesIn(size_t first, size_t count, Extent extent) = 0;

  std::shared_ptr<const Definition> definition_;
  std::shared_ptr<const ShardOptimizer> optimizer_;
};

using ShardMaker = std::unique_ptr<Shard>(std::shared_ptr<const Definition> definition,
                                          std::shared_ptr<const ShardOptimizer> optimizer);
ShardMaker NewDenseShard, NewSparseShard, NewShard;

}  // namespace gradwire::store
