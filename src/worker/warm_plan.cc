#include "worker/warm_plan.h"

#include <algorithm>
#include <ranges>

#include "base/text.h"
#include "store/stamp.h"
#include "store/updater.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

using checkpoint::SavedTable;

std::string DescribeShape(const store::Spec& spec) {
  if (!spec.dense()) return StrCat("rows of ", spec.options.dim, " floats");
  return StrCat("a dense [", Join(spec.ShapeOfFloats()), "]");
}

// Says why `spec` cannot take the values of `saved`, or nothing if it can.
std::string MisfitOf(const store::Spec& spec, const SavedTable& table) {
  const store::Spec& saved = table.spec;
  // A matrix has to be flattened to be imported as a dense table.
  const bool has_shape = saved.shape && !(table.values_only && saved.shape->size() == 1);
  if (spec.dense() == saved.dense() && spec.dense_size == saved.dense_size &&
      spec.options.dim == saved.options.dim &&
      (!spec.shape || !has_shape || spec.shape == saved.shape)) {
    return {};
  }
  return StrCat("it has ", DescribeShape(spec), ", and the saved ", Quote(saved.name), " has ",
                DescribeShape(saved));
}

// Rates and the like may differ, as long as a row's state means the same.
bool KeepSameState(const store::OptimizerSettings& a, const store::OptimizerSettings& b) {
  const Optimizer& first = a.tuning().optimizer;
  const Optimizer& second = b.tuning().optimizer;
  if (first.index() != second.index()) return false;
  if (const auto* custom = std::get_if<CustomOptimizer>(&first)) {
    const auto& other = std::get<CustomOptimizer>(second);
    return custom->name == other.name && custom->parameters == other.parameters;
  }
  return store::Updater::Create(a, {}).value()->StateSize(1) ==
         store::Updater::Create(b, {}).value()->StateSize(1);
}

// Moments are corrected by the count of steps, so a count that all rows share comes with them.
Result<store::OptimizerSettings> WithStepsOf(const store::OptimizerSettings& settings,
                                             const store::OptimizerSettings& saved) {
  const uint64_t steps = saved.tuning().adam_steps;
  if (steps == 0) return settings;
  const Tuning counted{settings.tuning().optimizer, steps};
  GW_ASSIGN(const auto numbers, settings.NumbersFor(counted));
  return settings.With(numbers);
}

}  // namespace

Result<WarmPlan> WarmPlan::Make(const checkpoint::Checkpoint& checkpoint, const fb::CatalogT& open,
                                const std::optional<TableSources>& wanted, uint64_t step) {
  std::map<std::string, const SavedTable*> saved;
  for (const SavedTable& table : checkpoint.manifest.tables) saved[table.spec.name] = &table;
  std::map<std::string, Target> tables;
  for (const auto& image : open.tables) {
    if (image->origin != fb::Origin::Opened) continue;
    GW_ASSIGN(const auto spec, store::Spec::FromJson(image->spec));
    GW_ASSIGN(const auto settings,
              store::OptimizerSettings(spec.options.optimizer).With(image->tuning));
    tables.emplace(spec.name, Target{spec, settings});
  }
  constexpr const char* kOpenFirst =
      "; a warm start fills tables that are open, so open them first";
  if (tables.empty()) return Fail(Code::kFailedPrecondition, "no table is open", kOpenFirst);
  for (const auto& [name, source] : wanted.value_or(TableSources())) {
    if (!tables.contains(name))
      return Fail(Code::kFailedPrecondition, "table ", Quote(name), " is not open", kOpenFirst);
  }

  WarmPlan plan;
  plan.step_ = step;
  plan.saved_step_ = checkpoint.manifest.step;
  for (auto& [name, target] : tables) {
    const bool named = wanted && wanted->contains(name);
    fb::WarmTableT& outcome = plan.outcome_.emplace_back(
        fb::WarmTableT{.name = name, .saved_name = named ? wanted->at(name) : name});
    if (wanted && !named) {
      outcome.refusal = "it was not asked for";
    } else if (!saved.contains(outcome.saved_name)) {
      outcome.refusal = StrCat("the checkpoint has no table ", Quote(outcome.saved_name));
    } else {
      outcome.refusal = MisfitOf(target.spec, *saved.at(outcome.saved_name));
    }
    if (named && !outcome.refusal.empty()) {
      return Fail(Code::kFailedPrecondition, "table ", Quote(name), " cannot start from ",
                  checkpoint.folder, ": ", outcome.refusal, ". The saved tables are ",
                  Join(std::views::keys(saved)));
    }
    if (!outcome.refusal.empty()) continue;
    const SavedTable& source = *(target.saved = saved.at(outcome.saved_name));
    outcome.with_state = target.with_state =
        !source.values_only && KeepSameState(target.settings, source.settings);
    if (target.with_state) {
      GW_ASSIGN(target.settings, WithStepsOf(target.settings, source.settings));
    }
    plan.targets_.push_back(std::move(target));
  }
  for (const auto& [name, table] : saved) {
    if (!plan.Takes(*table)) plan.outcome_.push_back({.saved_name = name});
  }
  return plan;
}

Buffer WarmPlan::Describe() const {
  fb::WarmTablesT described;
  for (const fb::WarmTableT& table : outcome_) wire::Append(described.tables, table);
  return wire::Pack(described);
}

bool WarmPlan::Takes(const SavedTable& saved) const {
  return std::ranges::count(targets_, &saved, &Target::saved) > 0;
}

TableCalls WarmPlan::PrepareCalls(const Sharding& sharding, uint64_t attempt) const {
  TableCalls calls;
  for (const Target& target : targets_) {
    const fb::TableImageT image{
        .spec = target.spec.ToJson(), .tuning = target.settings.Numbers(), .step = step_};
    calls.push_back(
        OnTable(target.spec, JobCall(sharding, ops::Prepare{attempt}, wire::Pack(image))));
  }
  return calls;
}

TableCalls WarmPlan::LoadCalls(const Sharding& sharding, uint64_t attempt, const SavedTable& saved,
                               const store::RowBatch& rows) const {
  TableCalls calls;
  for (const Target& target : targets_) {
    // Keys that awaited admission have no values.
    if (target.saved != &saved || !rows.sightings.empty()) continue;
    store::RowBatch own{.keys = rows.keys,
                        .values = rows.values,
                        .stamps = StampsFor(target, rows),
                        .uses = rows.uses,
                        .clocks = {.use = rows.clocks.use}};
    if (target.with_state) own.state = rows.state;
    const ops::Kind kind =
        own.state.empty() ? ops::Kind(ops::LoadValues{attempt}) : ops::Load{attempt};
    calls.push_back(LoadCall(sharding, target.spec, kind, own));
  }
  return calls;
}

// The saved steps are another run's. As ticks of this step, they still say which rows a cap keeps.
std::vector<uint64_t> WarmPlan::StampsFor(const Target& target, const store::RowBatch& rows) const {
  if (!target.spec.orders_writes()) return {};
  constexpr uint64_t kTicks = uint64_t{1} << (store::kTickBits - 1);
  std::vector<uint64_t> stamps = rows.stamps;
  for (uint64_t& stamp : stamps) {
    const uint64_t tick = store::StepOfStamp(stamp) / ((saved_step_ / kTicks) + 1);
    stamp = store::StampOf(step_, static_cast<uint32_t>(std::min(tick, kTicks)));
  }
  return stamps;
}

Result<WarmStarted> UnpackWarmStart(std::string_view described) {
  const Buffer aligned = Buffer::Copy(described);
  GW_ASSIGN(const auto outcome, wire::Unpack<fb::WarmTablesT>(aligned.text()));
  WarmStarted result;
  for (const auto& table : outcome.tables) {
    if (table->name.empty()) {
      result.unused.push_back(table->saved_name);
    } else if (!table->refusal.empty()) {
      result.skipped[table->name] = table->refusal;
    } else {
      result.loaded[table->name] = table->saved_name;
      if (table->with_state) result.with_state.push_back(table->name);
    }
  }
  return result;
}

}  // namespace gradwire::ps
