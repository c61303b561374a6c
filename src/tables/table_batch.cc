#include "gradwire/table_batch.h"

#include <algorithm>

#include "node/runtime.h"
#include "partition/finite.h"
#include "tables/open_table.h"

namespace gradwire {

void TableBatch::Pull(const SparseTable& table, SparseTable::Keys keys, std::span<float> out) {
  entries_.push_back({table, false, keys, {}, out});
}

void TableBatch::Pull(const DenseTable& table, std::span<float> out) {
  entries_.push_back({table, false, {}, {}, out});
}

void TableBatch::Push(const SparseTable& table, SparseTable::Keys keys,
                      std::span<const float> gradients, std::span<const uint32_t> counts) {
  entries_.push_back({table, true, keys, gradients, {}, counts});
}

void TableBatch::Push(const DenseTable& table, std::span<const float> gradient) {
  entries_.push_back({table, true, {}, gradient, {}});
}

Status TableBatch::Run() const {
  internal::Operations& operations = internal::Runtime::Of(*node_).training().job().operations();
  return operations.Block([this] { return RunAsync(); }).status();
}

RequestId TableBatch::RunAsync(CallOptions options) const {
  internal::Training& training = internal::Runtime::Of(*node_).training();
  const auto call_for = [&](const ps::Sharding& sharding,
                            const Entry& entry) -> Result<ps::TableCall> {
    const auto& table = internal::OpenTable::Of(entry.table);
    if (&table.training != &training) {
      return Fail(Code::kInvalidArgument, "table ", Quote(table.spec.name),
                  " was opened on another node; one call takes the tables of one worker");
    }
    const ps::ops::Kind kind = entry.pushes ? ps::ops::Kind(ps::ops::Push{}) : ps::ops::Pull{};
    GW_RETURN_IF_ERROR(
        table.CheckShape(kind, entry.keys.size(), entry.gradients.size(), entry.out.size()));
    if (!entry.counts.empty() && entry.counts.size() != entry.keys.size()) {
      return Fail(Code::kInvalidArgument, "table ", Quote(table.spec.name), " was given ",
                  entry.counts.size(), " counts for ", entry.keys.size(), " keys");
    }
    if (!table.spec.dense())
      return table.SparseCall(sharding, kind, {entry.keys, entry.distinct, entry.counts},
                              entry.gradients, entry.out);
    ps::TableCall call =
        table.DenseCall(sharding, kind, internal::Borrowed(entry.gradients), entry.out);
    // The servers would check these chunk by chunk, when other tables have had their pushes.
    if (const uint64_t first = 0; !table.spec.synchronous())
      call.refusal = ps::CheckFinite(table.spec, {&first, 1}, entry.gradients);
    return call;
  };
  const auto make_calls = [&](const ps::Sharding& sharding) -> Result<ps::TableCalls> {
    ps::TableCalls calls;
    calls.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      GW_ASSIGN(ps::TableCall call, call_for(sharding, entry));
      if (!call.refusal.ok()) return internal::ListOf(std::move(call));
      calls.push_back(std::move(call));
    }
    ps::JoinAsBatch(calls);
    return calls;
  };
  const bool writes = std::ranges::any_of(entries_, &Entry::pushes);
  return training.Submit(writes ? internal::Effect::kWrite : internal::Effect::kNone,
                         std::move(options), std::cref(make_calls));
}

}  // namespace gradwire
