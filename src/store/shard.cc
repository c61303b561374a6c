#include "store/shard.h"

#include "base/limits.h"
#include "base/text.h"
#include "store/page_pool.h"
#include "store/shard_base.h"

namespace gradwire::store {

void RowBatch::AppendRow(const RowBatch& from, size_t index) {
  const auto append = [&]<typename T>(const std::vector<T>& all, std::vector<T>& into) {
    const size_t width = all.size() / from.keys.size();
    const auto own = std::span(all).subspan(width * index, width);
    into.insert(into.end(), own.begin(), own.end());
  };
  keys.push_back(from.keys[index]);
  append(from.values, values);
  append(from.state, state);
  append(from.stamps, stamps);
  append(from.sightings, sightings);
  append(from.ages, ages);
  append(from.uses, uses);
  clocks = from.clocks;
}

std::shared_ptr<PagePool> NewPagePool() { return std::make_shared<PagePool>(); }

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
  auto optimizer = std::make_shared<ShardOptimizer>(ShardOptimizer{chosen, std::move(*updater)});
  return NewShard(Define(spec, *optimizer, partitions, pages), optimizer);
}

}  // namespace gradwire::store
