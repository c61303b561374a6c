#include "client/table_call.h"

#include <algorithm>
#include <vector>

#include "base/limits.h"
#include "base/text.h"
#include "partition/clocks.h"
#include "partition/finite.h"
#include "partition/rows_codec.h"
#include "store/floats.h"
#include "wire/codec.h"

namespace gradwire::ps {

Buffer TableCall::BytesAt(size_t offset, size_t bytes) const {
  if (narrowed_to == WireType::kFloat32) return payload.Slice(offset, bytes);
  const size_t size = store::BytesPerValue(narrowed_to);
  Buffer narrow = Buffer::Allocate(bytes);
  store::Encode(narrowed_to, payload.as<float>().subspan(offset / size, bytes / size),
                narrow.bytes());
  return narrow;
}

TableCall PartitionsCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload) {
  TableCall call{.kind = kind, .payload = payload};
  call.pieces.reserve(sharding.partitions);
  for (const uint32_t partition : sharding.order) {
    call.pieces.push_back({.partition = sharding.first() + partition, .bytes = payload.size()});
  }
  return call;
}

TableCall JobCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload) {
  return ForEveryGroup(sharding, PartitionsCall(sharding, kind, payload));
}

TableCall PartitionCall(uint32_t partition, ops::Kind kind, const Buffer& payload) {
  const Piece piece{.partition = partition, .bytes = payload.size()};
  return {.kind = kind, .pieces = {piece}, .payload = payload};
}

TableCall OnTable(const store::Spec& spec, TableCall call) {
  call.table_name = std::string_view(spec.name);
  call.table = spec.id;
  call.drops = spec.drops;
  call.synchronous = spec.synchronous();
  call.bounded = std::holds_alternative<BoundedStaleness>(spec.options.consistency);
  return call;
}

TableCall ForEveryGroup(const Sharding& sharding, TableCall call) {
  const size_t own = call.pieces.size();
  for (uint32_t group = 0; group < sharding.groups; ++group) {
    for (size_t i = 0; i < own && group != sharding.group; ++i) {
      Piece piece = call.pieces[i];
      piece.partition = group * sharding.partitions + piece.partition % sharding.partitions;
      call.pieces.push_back(piece);
    }
  }
  return call;
}

TableCall SparseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const float> values,
                     std::span<float> out, std::span<const uint32_t> uses) {
  const size_t dim = spec.options.dim;
  const WireType type = WireOf(kind, spec);
  const size_t row_bytes = dim * store::BytesPerValue(type);
  const size_t key_bytes = sizeof(uint64_t) + (CarriesUses(kind, spec) ? sizeof(uint32_t) : 0);
  const size_t most_keys = limits::kChunkBytes / (key_bytes + dim * sizeof(float));

  TableCall call{.kind = kind};
  call.pieces.reserve(std::min<size_t>(sharding.partitions, plan->keys.size()));
  size_t offset = 0;
  uint32_t slot = 0;
  for (const uint32_t partition : sharding.order) {
    for (size_t left = plan->counts[partition]; left > 0;) {
      const size_t count = std::min(left, most_keys);
      const size_t bytes = count * (key_bytes + (values.empty() ? 0 : row_bytes));
      call.pieces.push_back({sharding.first() + partition, static_cast<uint32_t>(count), slot, 0,
                             offset, bytes, out.empty() ? 0 : count * row_bytes});
      offset += Padded(bytes);
      slot += count;
      left -= count;
    }
  }

  if (values.empty()) {
    // The plan never changes, and has the keys in the pieces' order.
    const auto keys = std::const_pointer_cast<KeyPlan>(plan);
    call.payload = {keys, keys->keys.data(), offset};
  } else {
    call.packer = MakePooled<RowPacker>(spec, kind, plan, call.pieces, values, uses);
    if (Status checked = call.packer->Check(); !checked.ok())
      return OnTable(spec, {.kind = kind, .refusal = std::move(checked)});
    call.payload = call.packer->payload();
  }
  call.output = {out, dim, type, std::move(plan), call.pieces.size()};
  return OnTable(spec, std::move(call));
}

TableCall DenseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                    const Buffer& values, std::span<float> out) {
  const WireType type = WireOf(kind, spec);
  const size_t size = store::BytesPerValue(type);
  const size_t sent = values.empty() ? 0 : size;
  const size_t chunk_floats = spec.options.dim;
  TableCall call{.kind = kind,
                 .payload = values,
                 .narrowed_to = type,
                 .output = {.floats = out,
                            .dim = chunk_floats,
                            .type = type,
                            .overlaps_payload = Overlap(values.bytes(), std::as_bytes(out))}};
  call.pieces.reserve(spec.chunks());
  // A step holds all of a push or none. Servers check an asynchronous table's chunks.
  if (const uint64_t first = 0; spec.synchronous() && ops::Is<ops::Push>(kind)) {
    call.refusal = CheckFinite(spec, {&first, 1}, values.as<float>());
  }
  for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk) {
    call.pieces.push_back(
        {.partition = sharding.first() + spec.PartitionOf(chunk, sharding.partitions),
         .chunk = chunk,
         .offset = chunk * chunk_floats * sent,
         .bytes = spec.Width(chunk) * sent,
         .reply_bytes = out.empty() ? 0 : spec.Width(chunk) * size});
  }
  return OnTable(spec, std::move(call));
}

void JoinAsBatch(TableCalls& calls) {
  if (calls.size() < 2) return;
  size_t later = calls.size();
  for (TableCall& call : calls) {
    call.later_in_batch = --later;
    if (const auto packer = std::exchange(call.packer, nullptr)) packer->PackAll();
  }
}

TableCall LoadCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                   const store::RowBatch& rows) {
  std::vector<TableRows> shares(sharding.partitions, {spec.id});
  for (size_t row = 0; row < rows.keys.size(); ++row)
    shares[spec.PartitionOf(rows.keys[row], sharding.partitions)].rows.AppendRow(rows, row);
  TableCall call{.kind = kind};
  std::vector<TableRows> ordered;
  size_t offset = 0;
  for (const uint32_t partition : sharding.order) {
    if (shares[partition].rows.keys.empty()) continue;
    const size_t bytes = PackedSize(ordered.emplace_back(std::move(shares[partition])));
    call.pieces.push_back(
        {.partition = sharding.first() + partition, .offset = offset, .bytes = bytes});
    offset += bytes;
  }
  call.payload = PackRows(ordered);
  return ForEveryGroup(sharding, OnTable(spec, std::move(call)));
}

Status ScanPartitions(const store::Spec& spec, const Sharding& sharding,
                      const std::function<Result<Buffer>(const TableCall&)>& run,
                      const std::function<void(store::Keys, std::span<const float>)>& visit) {
  for (uint32_t partition = 0; partition < sharding.partitions; ++partition) {
    for (std::optional<uint64_t> cursor = 0; cursor;) {
      GW_ASSIGN(
          const Buffer reply,
          run(OnTable(spec, PartitionCall(sharding.first() + partition, ops::Scan{*cursor}))));
      GW_ASSIGN(const auto pages, UnpackRows(reply.text()));
      if (pages.size() != 1 ||
          pages[0].rows.values.size() != pages[0].rows.keys.size() * spec.options.dim) {
        return {Code::kInternal, "a page of a scan is malformed"};
      }
      if (!pages[0].rows.keys.empty()) visit(pages[0].rows.keys, pages[0].rows.values);
      cursor = pages[0].cursor;
    }
  }
  return {};
}

TableCall MergingClocks(TableCall call, std::shared_ptr<fb::ClocksT> highest) {
  call.sink = [highest = std::move(highest)](size_t /*piece*/, const Buffer& reply) {
    const auto clocks = wire::Unpack<fb::ClocksT>(reply.text());
    if (clocks.ok()) MergeClocks(*clocks, *highest);
    return clocks.status();
  };
  return call;
}

}  // namespace gradwire::ps
