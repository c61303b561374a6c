#include "partition/rounds.h"

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// Calls `visit(shard, key, values)` for each row of a payload.
Status ForEachRow(const Shards& shards, std::string_view payload, const auto& visit) {
  GW_ASSIGN(auto batches, UnpackRows(payload));
  for (const TableRows& batch : batches) GW_RETURN_IF_ERROR(shards.CheckValues(batch));
  for (TableRows& batch : batches) {
    store::RowBatch& rows = batch.rows;
    store::Shard& shard = **shards.Find(batch.table);
    const size_t dim = rows.values.size() / rows.keys.size();
    for (size_t i = 0; i < rows.keys.size(); ++i)
      GW_RETURN_IF_ERROR(visit(shard, rows.keys[i], std::span(rows.values).subspan(i * dim, dim)));
  }
  return {};
}

}  // namespace

uint32_t MasterOf(const cluster::Layout& layout, uint32_t partition) {
  const uint32_t slice = partition % layout.partitions;
  return slice % layout.server_groups * layout.partitions + slice;
}

Result<store::Spec> ParseSpec(std::string_view json, const cluster::Layout& layout) {
  GW_ASSIGN(auto spec, store::Spec::FromJson(json));
  const SparseOptions& options = spec.options;
  const bool bounded = options.admit_after > 1 || spec.expires() || options.max_bytes > 0;
  if (!bounded || layout.server_groups <= 1) return spec;
  return Status(Code::kInvalidArgument, "admission, eviction and a cap need a single server group");
}

Rounds::Rounds(const cluster::Layout& layout, uint32_t partition, Shards& shards)
    : shards_(shards),
      sync_freq_(layout.sync_freq),
      is_master_(MasterOf(layout, partition) == partition) {
  for (int group = 0; is_master_ && group < layout.server_groups; ++group) {
    if (group != static_cast<int>(partition) / layout.partitions) owed_[group];
  }
}

void Rounds::Touch(const store::Shard& shard, store::Keys keys) {
  if (is_master_ && owed_.empty()) return;  // There is only one server group.
  for (const uint64_t key : keys) {
    const RowName row{shard.spec().id, key};
    for (auto& [group, owed] : owed_) owed.changed.insert(row);
    if (!is_master_ && !bases_.contains(row)) bases_[row] = Value(row);
  }
}

void Rounds::Overwritten(const store::Shard& shard, store::Keys keys, bool erased) {
  if (is_master_ && owed_.empty()) return;
  if (!erased && is_master_) return Touch(shard, keys);
  for (const uint64_t key : keys) {
    bases_.erase({shard.spec().id, key});
    for (auto& [group, owed] : owed_) owed.changed.erase({shard.spec().id, key});
  }
}

void Rounds::Forget(uint64_t table) {
  std::erase_if(bases_, [table](const auto& base) { return base.first.first == table; });
}

bool Rounds::due() const {
  return !is_master_ && begun_ == ended_ && (updates_ >= sync_freq_ || !flushed());
}

void Rounds::Flush() {
  if (!is_master_) wanted_ = begun_ + 1;
}

void Rounds::Begin() {
  std::vector<TableRows> batches;
  for (const auto& [row, base] : bases_) {
    std::vector<float> change = Value(row);
    for (size_t i = 0; i < change.size(); ++i) change[i] -= base[i];
    AddToBatches(row, change, batches);
  }
  outgoing_ = PackRows(batches);
  bases_.clear();
  updates_ = 0;
  ++begun_;
}

Status Rounds::End(const Op& op) {
  ended_ = begun_;
  outgoing_ = {};
  return ForEachRow(
      shards_, op.payload.text(), [&](store::Shard& shard, uint64_t key, auto values) {
        // A change that was made here during the round stays, and goes out with the next round.
        if (const auto base = bases_.find({shard.spec().id, key}); base != bases_.end()) {
          const std::vector<float> local = Value(base->first);
          for (size_t i = 0; i < values.size(); ++i)
            values[i] += local[i] - std::exchange(base->second[i], values[i]);
        }
        return shard.Set({&key, 1}, values, op.step);
      });
}

Status Rounds::Merge(const Op& op) {
  const auto owed = owed_.find(op.writer < 0 ? GroupWriter(op.writer) : -1);
  if (owed == owed_.end()) return {Code::kInvalidArgument, "this is not that slice's master"};
  GW_RETURN_IF_ERROR(
      ForEachRow(shards_, op.payload.text(), [&](store::Shard& shard, uint64_t key, auto change) {
        Touch(shard, {&key, 1});
        return shard.Add({&key, 1}, change, op.step);
      }));
  owed->second.answered = std::exchange(owed->second.changed, {});
  return {};
}

Buffer Rounds::Answer(const Op& merge) const {
  const auto owed = owed_.find(merge.writer < 0 ? GroupWriter(merge.writer) : -1);
  if (owed == owed_.end()) return {};
  std::vector<TableRows> batches;
  for (const RowName& row : owed->second.answered) AddToBatches(row, Value(row), batches);
  return PackRows(batches);
}

std::vector<float> Rounds::Value(const RowName& row) const {
  const store::Shard& shard = **shards_.Find(row.first);
  std::vector<float> values(shard.spec().Width(row.second));
  shard.Pull({&row.second, 1}, values);
  return values;
}

void Rounds::AddToBatches(const RowName& row, std::span<const float> values,
                          std::vector<TableRows>& batches) const {
  if (batches.empty() || batches.back().table != row.first ||
      (*shards_.Find(row.first))->spec().dense()) {
    batches.push_back({row.first});
  }
  store::RowBatch& rows = batches.back().rows;
  rows.keys.push_back(row.second);
  rows.values.insert(rows.values.end(), values.begin(), values.end());
}

fb::RoundsImageT Rounds::Save() const {
  fb::RoundsImageT image;
  image.begun = begun_;
  image.ended = ended_;
  image.wanted = wanted_;
  image.updates = updates_;
  std::vector<TableRows> batches;
  for (const auto& [row, base] : bases_) AddToBatches(row, base, batches);
  image.bases = wire::ToBytes(PackRows(batches).text());
  image.outgoing = wire::ToBytes(outgoing_.text());
  for (const auto& [group, owed] : owed_) {
    fb::OwedT& saved = wire::Append(image.owed, {.group = group});
    for (const auto& [table, key] : owed.changed) saved.changed.emplace_back(table, key);
    for (const auto& [table, key] : owed.answered) saved.answered.emplace_back(table, key);
  }
  return image;
}

Status Rounds::Load(const fb::RoundsImageT& image) {
  begun_ = image.begun;
  ended_ = image.ended;
  wanted_ = image.wanted;
  updates_ = image.updates;
  outgoing_ = Buffer::Copy(wire::ToText(image.outgoing));
  const auto load = [this](const std::vector<fb::RowName>& names, std::set<RowName>& rows) {
    for (const fb::RowName& name : names) {
      const auto shard = shards_.Find(name.table_id());
      if (shard.ok() && (!(*shard)->spec().dense() || name.key() < (*shard)->spec().chunks()))
        rows.emplace(name.table_id(), name.key());
    }
  };
  for (const auto& saved : image.owed) {
    load(saved->changed, owed_[saved->group].changed);
    load(saved->answered, owed_[saved->group].answered);
  }
  return ForEachRow(shards_, wire::ToText(image.bases),
                    [this](auto& shard, uint64_t key, auto base) {
                      bases_[{shard.spec().id, key}].assign(base.begin(), base.end());
                      return Status();
                    });
}

}  // namespace gradwire::ps
