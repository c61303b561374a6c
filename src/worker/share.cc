#include "worker/share.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/text.h"
#include "checkpoint/series.h"
#include "checkpoint/worker_file.h"
#include "partition/worker_states.h"
#include "store/initializer.h"
#include "wire/codec.h"

namespace gradwire::ps {

Status Share::Open(Disk& disk, const fb::ConclusionT& plan, int rank) {
  auto chosen = checkpoint::OpenCheckpoint(disk, plan.checkpoint);
  if (chosen.status().code() == Code::kNotFound) {
    return Fail(Code::kFailedPrecondition, "only some workers see ", plan.checkpoint,
                "; restore from a folder that all hosts share");
  }
  GW_ASSIGN(checkpoint, std::move(chosen));
  const size_t index = std::ranges::find(plan.ranks, rank) - plan.ranks.begin();
  if (index == plan.ranks.size() || plan.node_ids.size() != plan.ranks.size())
    return {Code::kInternal, "the scheduler's plan for the restore is malformed"};
  next_file_ = index;
  stride_ = plan.ranks.size();

  const checkpoint::Manifest& manifest = checkpoint.manifest;
  const size_t saved = MatchWorkers(plan.ranks, plan.node_ids, manifest.worker_ids)[index];
  step = saved < manifest.worker_steps.size() ? manifest.worker_steps[saved] : manifest.step;
  if (const auto& files = manifest.worker_files; !files.empty()) {
    const auto own = std::ranges::find(files, saved, &checkpoint::WorkerFile::rank);
    const checkpoint::WorkerFile& file = own != files.end() ? *own : files.front();
    GW_ASSIGN(state, ReadWorkerFile(disk, checkpoint, file));
  }
  if (saved < manifest.worker_states.size())
    state[kOwnState] = Buffer::Copy(manifest.worker_states[saved]);
  return {};
}

TableCalls Share::PrepareCalls(const Sharding& sharding, uint64_t attempt) const {
  if (warm) return warm->PrepareCalls(sharding, attempt);
  TableCalls calls;
  calls.push_back(PartitionCall(sharding.first(), ops::LoadState{attempt}, PackState(state)));
  for (const checkpoint::SavedTable& table : checkpoint.manifest.tables) {
    const fb::Origin origin = table.values_only ? fb::Origin::Imported : fb::Origin::Saved;
    const fb::TableImageT image{.spec = table.spec.ToJson(),
                                .tuning = table.settings.Numbers(),
                                .origin = origin,
                                .restored = origin,
                                .step = checkpoint.manifest.step};
    calls.push_back(
        OnTable(table.spec, JobCall(sharding, ops::Prepare{attempt}, wire::Pack(image))));
  }
  return calls;
}

Result<std::optional<TableCalls>> Share::NextLoads(Disk& disk, const Sharding& sharding,
                                                   uint64_t attempt) {
  while (reader_ || next_file_ < checkpoint.manifest.shards.size()) {
    if (!reader_) GW_RETURN_IF_ERROR(OpenNextFile(disk));
    GW_ASSIGN(const auto batch, NextBatch());
    if (!batch) continue;
    if (warm) return std::optional(warm->LoadCalls(sharding, attempt, *batch->table, batch->rows));
    const ops::Kind kind =
        batch->table->values_only ? ops::Kind(ops::LoadValues{attempt}) : ops::Load{attempt};
    TableCalls calls;
    calls.push_back(LoadCall(sharding, batch->table->spec, kind, batch->rows));
    return std::optional(std::move(calls));
  }
  return std::optional<TableCalls>();
}

Status Share::OpenNextFile(Disk& disk) {
  const size_t file = std::exchange(next_file_, next_file_ + stride_);
  const auto links_for = [this](const checkpoint::SavedTable& table) -> size_t {
    return !warm || warm->Takes(table) ? SIZE_MAX : 0;
  };
  GW_ASSIGN(auto tables, OpenLayers(disk, checkpoint, file, links_for));
  const checkpoint::Manifest& manifest = checkpoint.manifest;
  for (const checkpoint::TableLayers& table : tables) {
    const store::Spec& spec = table.saved->spec;
    if (!warm || !spec.dense() || manifest.partitions == 0) continue;
    std::set<uint64_t> written;
    for (const checkpoint::Layer& layer : table.layers)
      written.insert(layer.stored.chunks.begin(), layer.stored.chunks.end());
    for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk) {
      const bool own =
          spec.PartitionOf(chunk, manifest.partitions) == manifest.shards[file].partition;
      if (own && !written.contains(chunk)) unwritten_.emplace_back(table.saved, chunk);
    }
  }
  reader_.emplace(disk, std::move(tables));
  return {};
}

// It closes the file at its end.
Result<std::optional<checkpoint::ShardReader::Batch>> Share::NextBatch() {
  if (unwritten_.empty()) {
    GW_ASSIGN(auto batch, reader_->Next());
    if (!batch) reader_.reset();
    return batch;
  }
  const auto [table, chunk] = unwritten_.front();
  unwritten_.pop_front();
  store::RowBatch rows{.keys = {chunk}, .values = std::vector<float>(table->spec.Width(chunk))};
  store::FillInitial(table->spec, chunk, rows.values);
  return std::optional<checkpoint::ShardReader::Batch>({table, std::move(rows)});
}

std::vector<size_t> MatchWorkers(const std::vector<int>& ranks,
                                 const std::vector<std::string>& node_ids,
                                 const std::vector<std::string>& saved_ids) {
  constexpr size_t kNone = SIZE_MAX;
  std::map<std::string_view, size_t> by_id;
  for (size_t rank = 0; rank < saved_ids.size(); ++rank) {
    if (!saved_ids[rank].empty()) by_id.emplace(saved_ids[rank], rank);
  }
  std::vector<size_t> matches(ranks.size(), kNone);
  std::vector<bool> taken(saved_ids.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (const auto named = by_id.extract(node_ids[i])) taken[matches[i] = named.mapped()] = true;
  }
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto rank = static_cast<size_t>(ranks[i]);
    if (matches[i] != kNone || (rank < taken.size() && taken[rank])) continue;
    matches[i] = rank;
    if (rank < taken.size()) taken[rank] = true;
  }
  auto spare = taken.begin();
  for (size_t& match : matches) {
    if (match != kNone || (spare = std::find(spare, taken.end(), false)) == taken.end()) continue;
    match = spare++ - taken.begin();
  }
  return matches;
}

}  // namespace gradwire::ps
