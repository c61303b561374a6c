#include "partition/shards.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/limits.h"
#include "store/floats.h"
#include "store/page_pool.h"
#include "store/stamp.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

Status WrongSize(const store::Spec& spec) {
  return Fail(Code::kInvalidArgument, "a request does not fit the shape of table ",
              Quote(spec.name));
}

// Whether shards of the two specs keep the same things of a row, and in the same form.
bool KeepAlike(const store::Spec& a, const store::Spec& b) {
  const auto form = [](const store::Spec& spec) {
    const SparseOptions& options = spec.options;
    return std::tuple(options.storage, options.evict_at_cap, options.evict_by,
                      options.evict_idle_steps > 0, spec.expires_by_time(), spec.admits(),
                      spec.orders_writes());
  };
  return form(a) == form(b);
}

// Rows that were saved with no age count as written at `saved_step`, so none expires at once.
Status LoadAdapted(store::Shard& shard, store::RowBatch rows, uint64_t saved_step,
                   bool values_only = false) {
  const store::Spec& spec = shard.spec();
  if (!rows.sightings.empty()) {
    if (!spec.admits()) return {};
  } else if (!spec.evicts()) {
    rows.stamps.clear();
  } else if (rows.stamps.empty()) {
    rows.stamps.assign(rows.keys.size(), store::StampOf(saved_step));
  }
  return values_only ? shard.LoadValues(rows) : shard.Load(rows);
}

// Copies the rows and candidates of `from` for which `to` has no row.
Status AddMissing(store::Shard& from, store::Shard& to) {
  const auto snapshot = from.TakeSnapshot();
  for (uint64_t cursor = 0; const auto batch = snapshot->Next(cursor);) {
    store::RowBatch missing;
    for (size_t i = 0; i < batch->keys.size(); ++i) {
      if (!to.Has(batch->keys[i])) missing.AppendRow(*batch, i);
    }
    if (!missing.keys.empty()) GW_RETURN_IF_ERROR(to.Load(missing));
  }
  return {};
}

// A table's counts go on through a restore or a change of its layout.
void Replace(std::unique_ptr<store::Shard>& shard, std::unique_ptr<store::Shard> next) {
  if (shard != nullptr) next->SetEvents(shard->events());
  shard = std::move(next);
}

}  // namespace

// A restored table loses no row until it is opened, since the program may give it other limits.
store::Shard* Shards::Current(store::Shard& shard) const {
  const store::Spec& spec = shard.spec();
  shard.Expire({AgesByLead(spec) ? lead_ : floor_, time_, !unopened_.contains(spec.id)});
  return &shard;
}

const std::map<uint64_t, std::unique_ptr<store::Shard>>& Shards::all() const {
  for (const auto& [id, shard] : shards_) Current(*shard);
  return shards_;
}

const store::Shard* Shards::Peek(uint64_t id) const {
  const auto found = shards_.find(id);
  return found == shards_.end() ? nullptr : found->second.get();
}

store::Shard* Shards::FirstFrom(uint64_t id) const {
  const auto found = shards_.lower_bound(id);
  return found == shards_.end() ? nullptr : Current(*found->second);
}

Result<store::Shard*> Shards::Find(uint64_t id) const {
  const auto found = shards_.find(id);
  if (found == shards_.end()) return Status(Code::kNotFound, "the table has not been opened");
  return Current(*found->second);
}

Result<store::Shard*> Shards::Find(const Op& op) const {
  if (op.drops >= drops(op.table)) return Find(op.table);
  return Status(Code::kNotFound, "the table has been dropped; open it again");
}

bool Shards::synchronous() const {
  return std::ranges::any_of(shards_,
                             [](const auto& entry) { return entry.second->spec().synchronous(); });
}

Result<std::unique_ptr<store::Shard>> Shards::NewShard(const store::Spec& spec,
                                                       const store::OptimizerSettings& settings) {
  if (!shards_.contains(spec.id) && shards_.size() >= limits::kTables)
    return Fail(Code::kResourceExhausted, "a job has at most ", limits::kTables, " tables");
  std::unique_ptr<store::Shard>& pattern = context_.patterns[spec.id];
  if (pattern == nullptr || pattern->spec().ToJson() != spec.ToJson() ||
      pattern->settings().Numbers() != settings.Numbers()) {
    auto made =
        store::Shard::Create(spec, partitions_, context_.optimizers, context_.pages, settings);
    if (!made.ok()) {
      context_.patterns.erase(spec.id);
      return made;
    }
    pattern = std::move(*made);
  }
  keeps_time_ |= spec.expires_by_time();
  std::unique_ptr<store::Shard> shard = pattern->NewSibling();
  Current(*shard);
  return shard;
}

Status Shards::Open(const store::Spec& spec) {
  const auto found = shards_.find(spec.id);
  if (found == shards_.end()) {
    GW_ASSIGN(shards_[spec.id], NewShard(spec, spec.options.optimizer));
    return {};
  }
  store::Spec known = found->second->spec();
  if (known.name == spec.name && unopened_.contains(spec.id)) return Adopt(spec.id, spec);
  known.options.seed = spec.options.seed;  // A restored table keeps its saved seed.
  if (known.name == spec.name && spec.DifferenceFrom(known).empty()) return {};
  return Fail(Code::kFailedPrecondition, "the servers have table ", Quote(known.name),
              " with other options: ", spec.DifferenceFrom(known));
}

Status Shards::Tune(uint64_t id, std::span<const double> numbers) {
  GW_RETURN_IF_ERROR(Find(id));
  std::unique_ptr<store::Shard>& shard = shards_.at(id);
  GW_ASSIGN(const auto settings, shard->settings().With(numbers));
  if (settings.keeps_velocities() == shard->settings().keeps_velocities()) {
    shard->Tune(settings);
    return {};
  }
  GW_ASSIGN(auto wider, NewShard(shard->spec(), settings));
  const auto rows = shard->TakeSnapshot();
  for (uint64_t cursor = 0; const auto batch = rows->Next(cursor);)
    GW_RETURN_IF_ERROR(wider->Load(*batch));
  Replace(shard, std::move(wider));
  return {};
}

uint32_t Shards::drops(uint64_t id) const {
  const auto found = drops_.find(id);
  return found == drops_.end() ? 0 : found->second;
}

Status Shards::Drop(uint64_t id, uint32_t count) {
  if (!drops_.contains(id) && drops_.size() >= limits::kDroppedNames) {
    return Fail(Code::kResourceExhausted, "a job drops tables of at most ", limits::kDroppedNames,
                " names; use the same names again");
  }
  drops_[id] = count;
  shards_.erase(id);
  context_.patterns.erase(id);
  context_.patterns.erase(id ^ kIncoming);
  unopened_.erase(id);
  restored_.erase(id);
  saved_steps_.erase(id);
  return {};
}

void Shards::SetSteps(uint64_t floor, uint64_t lead) {
  // Before steps go back, every shard must hear of the highest, or replicas would differ.
  if (floor < floor_ || lead < lead_) std::ignore = all();
  floor_ = floor;
  lead_ = lead;
}

// Gives a restored table its program's options, whether it was opened before the restore or after.
Status Shards::Adopt(uint64_t id, const store::Spec& opened) {
  std::unique_ptr<store::Shard>& shard = shards_.at(id);
  Current(*shard);
  const bool imported = unopened_.at(id) == fb::Origin::Imported;
  GW_ASSIGN(auto spec, shard->spec().OpenedAs(opened, imported));
  spec.id = id;
  if (imported) {
    GW_ASSIGN(auto converted, NewShard(spec, spec.options.optimizer));
    const auto rows = shard->TakeSnapshot();
    for (uint64_t cursor = 0; const auto batch = rows->Read(cursor, store::Column::kValues);)
      GW_RETURN_IF_ERROR(converted->LoadValues(*batch));
    shard = std::move(converted);
  } else {
    if (const double rate = spec.learning_rate(); rate != shard->spec().learning_rate())
      GW_RETURN_IF_ERROR(Tune(id, {&rate, 1}));
    if (KeepAlike(spec, shard->spec())) {
      shard->TakeSpec(spec);
    } else {
      GW_ASSIGN(auto converted, NewShard(spec, shard->settings()));
      const auto rows = shard->TakeSnapshot();
      for (uint64_t cursor = 0; auto batch = rows->Next(cursor);) {
        const Status loaded = LoadAdapted(*converted, std::move(*batch), saved_steps_.at(id));
        // Other partitions may have rounded their rows already.
        if (!loaded.ok())
          return Fail(loaded.code(), loaded.message(),
                      ". To try again, drop the table, open it, and restore");
      }
      shard = std::move(converted);
    }
  }
  unopened_.erase(id);
  return {};
}

Status Shards::Add(const fb::TableImageT& image, uint64_t mask) {
  GW_ASSIGN(auto spec, store::Spec::FromJson(image.spec));
  spec.id ^= mask;
  if (shards_.contains(spec.id)) return {};
  GW_ASSIGN(const auto tuned, store::OptimizerSettings(spec.options.optimizer).With(image.tuning));
  GW_ASSIGN(shards_[spec.id], NewShard(spec, tuned));
  shards_[spec.id]->SetEvents({image.admissions, image.evictions});
  saved_steps_[spec.id] = image.step;
  if (image.restored != fb::Origin::Opened) restored_[spec.id] = image.restored;
  if (image.origin != fb::Origin::Opened) unopened_[spec.id] = image.origin;
  return {};
}

Status Shards::Match(uint64_t id, const Shards& open) {
  const auto in_use = open.shards_.find(id ^ kIncoming);
  if (!unopened_.contains(id) || in_use == open.shards_.end() ||
      open.unopened_.contains(in_use->first)) {
    return {};
  }
  return Adopt(id, in_use->second->spec());
}

Status Shards::LoadSaved(uint64_t id, store::RowBatch rows, bool values_only) {
  GW_ASSIGN(store::Shard* const shard, Find(id));
  return LoadAdapted(*shard, std::move(rows), saved_steps_.at(id), values_only);
}

void Shards::TakeOver(Shards& incoming) {
  SetSteps(0, 0);  // The job goes back to the saved steps, which must not age the saved rows.
  keeps_time_ |= incoming.keeps_time_;
  // A table that an earlier restore brought, and nobody opened, is no part of the new model.
  for (const auto& [id, origin] : std::exchange(unopened_, {})) shards_.erase(id);
  restored_.clear();
  for (auto& [masked, shard] : incoming.shards_) {
    store::Spec spec = shard->spec();
    spec.id = masked ^ kIncoming;
    shard->TakeSpec(spec);
    restored_[spec.id] = incoming.restored_[masked];
    saved_steps_[spec.id] = incoming.saved_steps_.at(masked);
    Replace(shards_[spec.id], std::move(shard));
    if (incoming.unopened_.contains(masked)) unopened_[spec.id] = incoming.unopened_.at(masked);
  }
}

// A table that is started warm mostly has few rows, so those are the ones to copy.
Status Shards::Overlay(Shards& incoming) {
  for (auto& [masked, shard] : incoming.shards_) {
    const auto in_use = shards_.find(masked ^ kIncoming);
    if (in_use == shards_.end()) continue;
    incoming.Current(*shard);
    const store::Spec& spec = in_use->second->spec();
    if (!spec.DifferenceFrom(shard->spec()).empty()) {
      return Fail(Code::kFailedPrecondition, "table ", Quote(spec.name),
                  " was opened anew during the warm start");
    }
    GW_RETURN_IF_ERROR(AddMissing(*Current(*in_use->second), *shard));
    shard->TakeSpec(spec);
    Replace(in_use->second, std::move(shard));
  }
  return {};
}

void Shards::Clear() {
  saved_steps_.clear();
  shards_.clear();
  unopened_.clear();
  restored_.clear();
}

Result<Rows> Shards::Decode(const Op& op, const store::Spec& spec) const {
  if (spec.dense() && (op.keys != 0 || op.chunk >= spec.chunks())) return WrongSize(spec);
  const size_t key_bytes = size_t{op.keys} * sizeof(uint64_t);
  const size_t use_bytes = CarriesUses(op.kind, spec) ? op.keys * sizeof(uint32_t) : 0;
  const size_t floats = spec.dense() ? spec.Width(op.chunk) : size_t{op.keys} * spec.options.dim;
  const bool has_values = !OnlyKeys(op.kind);
  const WireType type = WireOf(op.kind, spec);
  if (floats * sizeof(float) > limits::kFrameBytes ||
      op.payload.size() !=
          key_bytes + use_bytes + (has_values ? floats * store::BytesPerValue(type) : 0)) {
    return WrongSize(spec);
  }

  Rows rows{spec.dense() ? store::Keys(&op.chunk, 1) : op.payload.as<uint64_t>().first(op.keys)};
  if (!has_values) return rows;
  if (use_bytes > 0)
    rows.uses = op.payload.as<uint32_t>().subspan(key_bytes / sizeof(uint32_t), op.keys);
  if (type == WireType::kFloat32) {
    rows.values = op.payload.as<float>().last(floats);
  } else {
    context_.decoded.resize(floats);
    store::Decode(type, op.payload.bytes().subspan(key_bytes + use_bytes), context_.decoded);
    rows.values = context_.decoded;
  }
  return rows;
}

bool Shards::AddsShards(const Op& write) const {
  return Is<ops::Prepare>(write.kind) ||
         (Is<ops::Create>(write.kind) && Peek(write.table) == nullptr);
}

bool Shards::Grows(const Op& write) const {
  // Tables that were dropped or replaced have left their pages in the pool.
  if (context_.pages->spare_bytes() >= 64 * limits::kMiB) return false;
  if (Is<ops::Load, ops::LoadValues>(write.kind) || AddsShards(write)) return true;
  const auto shard = Find(write);
  if (!shard.ok()) return false;
  const auto rows = Decode(write, (*shard)->spec());
  return rows.ok() && (*shard)->Grows(rows->keys);
}

size_t Shards::ReplyBytes(const Op& op) const {
  const store::Shard* shard = Is<ops::Pull, ops::PushPull>(op.kind) ? Peek(op.table) : nullptr;
  if (shard == nullptr) return 0;
  const SparseOptions& options = shard->spec().options;
  const size_t bytes = size_t{op.keys} * options.dim * store::BytesPerValue(options.wire);
  return op.keys * sizeof(uint64_t) <= op.payload.size() && bytes <= limits::kFrameBytes ? bytes
                                                                                         : 0;
}

Buffer Shards::Read(const store::Shard& shard, store::Keys keys, const Prepared& prepared) const {
  const store::Spec& spec = shard.spec();
  const WireType type = spec.options.wire;
  if (spec.dense() && type == WireType::kFloat32) return shard.Share(keys);

  const size_t floats = spec.dense() ? spec.Width(keys[0]) : keys.size() * spec.options.dim;
  const size_t bytes = floats * store::BytesPerValue(type);
  Buffer reply = prepared.reply.size() == bytes ? prepared.reply : Buffer::Allocate(bytes);
  if (type == WireType::kFloat32) {
    shard.Pull(keys, reply.as<float>(), prepared.rows);
  } else {
    context_.decoded.resize(floats);
    shard.Pull(keys, context_.decoded, prepared.rows);
    store::Encode(type, context_.decoded, reply.bytes());
  }
  return reply;
}

Status Shards::CheckValues(const TableRows& batch) const {
  GW_ASSIGN(const store::Shard* shard, Find(batch.table));
  const store::Spec& spec = shard->spec();
  const std::vector<uint64_t>& keys = batch.rows.keys;
  const bool keys_fit = spec.dense() ? keys.size() == 1 && keys[0] < spec.chunks() : !keys.empty();
  if (keys_fit && batch.rows.values.size() == keys.size() * spec.Width(keys[0])) return {};
  return WrongSize(spec);
}

Shards::Images Shards::Describe(std::optional<uint64_t> only) const {
  Images images;
  auto [at, end] = only ? shards_.equal_range(*only) : std::pair(shards_.begin(), shards_.end());
  for (; at != end; ++at) {
    const auto& [id, shard] = *at;
    fb::TableImageT& image = wire::Append(images);
    image.spec = shard->spec().ToJson();
    image.tuning = shard->settings().Numbers();
    if (restored_.contains(id)) image.restored = restored_.at(id);
    if (saved_steps_.contains(id)) image.step = saved_steps_.at(id);
    if (unopened_.contains(id)) image.origin = unopened_.at(id);
  }
  return images;
}

void Shards::Save(fb::PartitionImageT& image) const {
  image.tables = Describe();
  for (auto table = image.tables.begin(); const auto& [id, shard] : shards_) {
    (*table)->admissions = shard->events().admissions;
    (*table++)->evictions = shard->events().evictions;
  }
  image.floor = floor_;
  image.lead = lead_;
  image.time = time_;
  for (const auto& [id, count] : drops_) image.drops.emplace_back(id, count);
}

Status Shards::Load(const fb::PartitionImageT& image) {
  SetSteps(image.floor, image.lead);
  SetTime(image.time);
  for (const auto& drop : image.drops) GW_RETURN_IF_ERROR(Drop(drop.table_id(), drop.count()));
  for (const auto& table : image.tables) GW_RETURN_IF_ERROR(Add(*table));
  return {};
}

}  // namespace gradwire::ps
