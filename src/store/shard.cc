#include "store/shard.h"

#include "base/limits.h"
#include "base/text.h"
#include "store/shard_base.h"

namespace gradwire::store {

Result<std::unique_ptr<Shard>> Shard::Create(const Spec& spec, uint32_t partitions,
                                             const OptimizerRegistry& optimizers,
                                             const std::shared_ptr<PagePool>& pages,
                                             const std::optional<OptimizerSettings>& settings) {
  GW_RETURN_IF_ERROR(spec.Validate());
  const OptimizerSettings chosen = settings.value_or(spec.options.optimizer);
  auto updater = Updater::Create(chosen, optimizers);
  if (!updater.ok()) return updater.status().WithContext("table " + Quote(spec.name));
  const uint32_t last_width = spec.Width(spec.dense() ? spec.chunks() - 1 : 0);
  for (const uint32_t width : {spec.options.dim, last_width}) {
    if (const size_t floats = (*updater)->StateSize(width); floats > limits::kStateFloats) {
      return Fail(Code::kInvalidArgument, "table ", Quote(spec.name), ": its optimizer asks for ",
                  floats, " floats of state for ", width, " values; the limit is ",
                  limits::kStateFloats);
    }
  }
  Rule rule{chosen, std::move(*updater)};
  if (spec.dense()) return NewDenseShard(spec, std::move(rule), pages);
  return NewSparseShard(spec, std::move(rule), partitions, pages);
}

void ShardBase::Tune(const OptimizerSettings& settings) {
  rule_.settings = settings;
  // Only the rate of a custom rule changes, and a built-in one cannot fail to be made.
  if (!std::holds_alternative<CustomOptimizer>(settings.tuning().optimizer))
    rule_.updater = Updater::Create(settings, {}).value();
}

Status ShardBase::Load(const RowBatch& batch) {
  if (!settings().keeps_velocities() || !batch.state.empty() || batch.keys.empty() ||
      batch.values.size() != batch.keys.size() * spec_.Width(batch.keys[0])) {
    return LoadWhole(batch);
  }
  RowBatch whole = batch;
  whole.state.resize(batch.keys.size() * updater().StateSize(spec_.Width(batch.keys[0])));
  return LoadWhole(whole);
}

Status ShardBase::LoadValues(const RowBatch& batch) {
  const size_t count = batch.keys.size();
  const size_t width = count == 0 ? 0 : spec_.Width(batch.keys[0]);
  if (batch.values.size() != count * width || !batch.state.empty() || !batch.stamps.empty() ||
      !batch.sightings.empty()) {
    return Misfit(batch);
  }
  if (count == 0) return {};
  RowBatch whole = batch;
  whole.state.resize(count * updater().StateSize(width));
  if (spec_.evicts()) whole.stamps.resize(count);
  return LoadWhole(whole);
}

Status ShardBase::Misfit(const RowBatch& batch) const {
  return Fail(Code::kInvalidArgument, "table ", Quote(spec_.name), " cannot load a batch of ",
              batch.keys.size(), " keys, ", batch.values.size(), " values, ", batch.state.size(),
              " floats of state, ", batch.stamps.size(), " stamps and ", batch.sightings.size(),
              " sightings: it is from a table with other options");
}

}  // namespace gradwire::store
