#include "store/shard_base.h"

#include "base/text.h"

namespace gradwire::store {

std::shared_ptr<const Definition> Define(const Spec& spec, const ShardOptimizer& optimizer,
                                         uint32_t partitions, std::shared_ptr<PagePool> pool) {
  const Capacity capacity =
      Capacity::Of(spec, optimizer.updater->StateSize(spec.options.dim), partitions);
  return std::make_shared<Definition>(Definition{spec, partitions, capacity, std::move(pool)});
}

std::unique_ptr<Shard> NewShard(std::shared_ptr<const Definition> definition,
                                std::shared_ptr<const ShardOptimizer> optimizer) {
  ShardMaker& make = definition->spec.dense() ? NewDenseShard : NewSparseShard;
  return make(std::move(definition), std::move(optimizer));
}

std::unique_ptr<Shard> ShardBase::NewSibling() const { return NewShard(definition_, optimizer_); }

void ShardBase::Tune(const OptimizerSettings& settings) {
  ShardOptimizer tuned{settings, optimizer_->updater};
  // A custom optimizer changes only its rate, so it keeps its updater. Built-in ones cannot fail.
  if (!std::holds_alternative<CustomOptimizer>(settings.tuning().optimizer))
    tuned.updater = Updater::Create(settings, {}).value();
  optimizer_ = std::make_shared<ShardOptimizer>(std::move(tuned));
}

void ShardBase::TakeSpec(const Spec& spec) {
  definition_ = Define(spec, *optimizer_, definition_->partitions, definition_->pool);
}

Status ShardBase::Load(const RowBatch& batch) {
  if (!settings().keeps_velocities() || !batch.state.empty() || batch.keys.empty() ||
      batch.values.size() != batch.keys.size() * spec().Width(batch.keys[0])) {
    return LoadWhole(batch);
  }
  RowBatch whole = batch;
  whole.state.resize(batch.keys.size() * updater().StateSize(spec().Width(batch.keys[0])));
  return LoadWhole(whole);
}

Status ShardBase::LoadValues(const RowBatch& batch) {
  const size_t count = batch.keys.size();
  const size_t width = count == 0 ? 0 : spec().Width(batch.keys[0]);
  if (batch.values.size() != count * width || !batch.state.empty() || !batch.sightings.empty()) {
    return Misfit(batch);
  }
  if (count == 0) return {};
  RowBatch whole = batch;
  whole.state.resize(count * updater().StateSize(width));
  if (spec().evicts() && whole.stamps.empty()) whole.stamps.resize(count);
  return LoadWhole(whole);
}

std::optional<Changes> ShardBase::ChangesSince(uint64_t save) {
  const size_t count = change_log().Since(save).size();
  if (count == 0) return std::nullopt;
  return ChangesIn(change_log().periods().size() - count, count, Extent::kLive);
}

std::vector<Changes> ShardBase::Periods() {
  std::vector<Changes> periods(change_log().periods().size());
  for (size_t i = 0; i < periods.size(); ++i) periods[i] = ChangesIn(i, 1, Extent::kStored);
  return periods;
}

Status ShardBase::NoSuchKey(uint64_t key) const {
  return Fail(Code::kInvalidArgument, "table ", Quote(spec().name), " has no key ", key,
              " that could have changed");
}

Status ShardBase::Misfit(const RowBatch& batch) const {
  return Fail(Code::kInvalidArgument, "table ", Quote(spec().name), " cannot load a batch of ",
              batch.keys.size(), " keys, ", batch.values.size(), " values, ", batch.state.size(),
              " floats of state, ", batch.stamps.size(), " stamps and ", batch.sightings.size(),
              " sightings: it is from a table with other options");
}

}  // namespace gradwire::store
