#include "ps/shards.h"

#include <cmath>

#include "base/limits.h"
#include "base/text.h"
#include "table/floats.h"

namespace gradwire::ps {
namespace {

Status WrongSize(const table::Spec& spec) {
  return Fail(Code::kInvalidArgument, "a request does not fit the shape of table ",
              Quote(spec.name));
}

}  // namespace

Result<table::Shard*> Shards::Find(uint64_t id) const {
  const auto found = shards_.find(id);
  if (found == shards_.end()) return Status(Code::kNotFound, "the table has not been opened");
  return found->second.get();
}

Result<table::Shard*> Shards::Create(const table::Spec& spec) {
  if (const auto found = shards_.find(spec.id); found != shards_.end()) {
    const table::Spec& known = found->second->spec();
    if (known.name == spec.name && spec.DifferenceFrom(known).empty()) return found->second.get();
    return Fail(Code::kFailedPrecondition, "the servers have table ", Quote(known.name),
                " with other options: ", spec.DifferenceFrom(known));
  }
  if (shards_.size() >= limits::kTables) {
    return Fail(Code::kResourceExhausted, "a job has at most ", limits::kTables, " tables");
  }
  auto shard = table::Shard::Create(spec, partitions_, context_.optimizers, context_.pages);
  GW_RETURN_IF_ERROR(shard);
  return (shards_[spec.id] = std::move(*shard)).get();
}

Status Shards::Clear(uint64_t id) {
  const auto old = shards_.extract(id);
  return old.empty() ? Find(id).status() : Create(old.mapped()->spec()).status();
}

Result<Rows> Shards::Decode(const Op& op, const table::Spec& spec) const {
  if (spec.dense() && (op.keys != 0 || op.chunk >= spec.chunks())) return WrongSize(spec);
  const size_t key_bytes = size_t{op.keys} * sizeof(uint64_t);
  const size_t floats = spec.dense() ? spec.Width(op.chunk) : size_t{op.keys} * spec.options.dim;
  const bool has_values = op.kind != OpKind::Pull && op.kind != OpKind::Erase;
  const WireType type = op.kind == OpKind::Set ? WireType::kFloat32 : spec.options.wire;
  if (floats * sizeof(float) > limits::kFrameBytes ||
      op.payload.size() != key_bytes + (has_values ? floats * table::BytesPerValue(type) : 0)) {
    return WrongSize(spec);
  }

  Rows rows{spec.dense() ? table::Keys(&op.chunk, 1) : op.payload.as<uint64_t>().first(op.keys)};
  if (!has_values) return rows;
  if (type == WireType::kFloat32) {
    rows.values = op.payload.as<float>().last(floats);
  } else {
    context_.decoded.resize(floats);
    table::Decode(type, op.payload.bytes().subspan(key_bytes), context_.decoded);
    rows.values = context_.decoded;
  }
  return rows;
}

Buffer Shards::Read(const table::Shard& shard, table::Keys keys) const {
  Buffer values = shard.Share(keys);
  const WireType type = shard.spec().options.wire;
  if (type == WireType::kFloat32) return values;
  Buffer narrow = Buffer::Allocate(values.size() / 2);
  table::Encode(type, values.as<float>(), narrow.bytes());
  return narrow;
}

Result<table::Shard*> Shards::FindFor(const TableRows& batch) const {
  auto shard = Find(batch.table);
  GW_RETURN_IF_ERROR(shard);
  const table::Spec& spec = (*shard)->spec();
  const std::vector<uint64_t>& keys = batch.rows.keys;
  if (keys.empty() || (spec.dense() && (keys.size() != 1 || keys[0] >= spec.chunks())) ||
      batch.rows.values.size() != keys.size() * spec.Width(keys[0])) {
    return WrongSize(spec);
  }
  return shard;
}

std::vector<std::unique_ptr<fb::TableImageT>> Shards::Describe() const {
  std::vector<std::unique_ptr<fb::TableImageT>> images;
  for (const auto& [id, shard] : shards_) {
    fb::TableImageT& image = *images.emplace_back(std::make_unique<fb::TableImageT>());
    image.spec = shard->spec().ToJson();
    image.learning_rate = shard->learning_rate();
  }
  return images;
}

Status CheckFinite(const table::Spec& spec, const Rows& gradients) {
  const auto index =
      spec.options.check_finite ? table::FindNonFinite(gradients.values) : std::nullopt;
  if (!index) return {};
  const uint64_t dim = spec.options.dim;
  return Fail(Code::kInvalidArgument, "the gradient for ", spec.dense() ? "element " : "key ",
              spec.dense() ? gradients.keys[0] * dim + *index : gradients.keys[*index / dim],
              " of table ", Quote(spec.name), " is ",
              std::isnan(gradients.values[*index]) ? "NaN" : "infinite");
}

}  // namespace gradwire::ps
