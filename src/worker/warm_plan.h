#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "checkpoint/layers.h"
#include "client/table_call.h"
#include "gradwire/warm_start.h"
#include "schemas/control_generated.h"

namespace gradwire::ps {

// Which saved table each open one takes in a warm start, and how its rows change on the way.
class WarmPlan {
 public:
  // A table that `wanted` names and that cannot be loaded is an error. `checkpoint` must outlive
  // the plan. The rows will count as written at `step`.
  static Result<WarmPlan> Make(const checkpoint::Checkpoint& checkpoint, const fb::CatalogT& open,
                               const std::optional<TableSources>& wanted, uint64_t step);

  // A packed fb::WarmTables.
  Buffer Describe() const;
  bool Takes(const checkpoint::SavedTable& saved) const;
  // The calls that add an empty incoming table for each that is loaded.
  TableCalls PrepareCalls(const Sharding& sharding, uint64_t attempt) const;
  TableCalls LoadCalls(const Sharding& sharding, uint64_t attempt,
                       const checkpoint::SavedTable& saved, const store::RowBatch& rows) const;

 private:
  struct Target {
    store::Spec spec;
    store::OptimizerSettings settings;
    const checkpoint::SavedTable* saved = nullptr;
    bool with_state = false;
  };

  std::vector<uint64_t> StampsFor(const Target& target, const store::RowBatch& rows) const;

  uint64_t step_ = 0;
  uint64_t saved_step_ = 0;
  std::vector<Target> targets_;
  std::vector<fb::WarmTableT> outcome_;
};

// Reads what Describe gave.
Result<WarmStarted> UnpackWarmStart(std::string_view described);

}  // namespace gradwire::ps
