#include "client/table_call.h"

#include <algorithm>

#include "base/limits.h"
#include "partition/clocks.h"
#include "partition/finite.h"
#include "partition/rows_codec.h"
#include "store/floats.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// A pull this large does not stay in a core's share of the cache.
constexpr size_t kPastCacheBytes = 16 * limits::kMiB;

auto SlicesOf(Buffer payload) {
  return [payload = std::move(payload)](size_t offset, size_t bytes) {
    return payload.Slice(offset, bytes);
  };
}

template <typename T>
void AppendRow(const std::vector<T>& from, size_t row, size_t rows, std::vector<T>& into) {
  const auto part = std::span(from).subspan(from.size() / rows * row, from.size() / rows);
  into.insert(into.end(), part.begin(), part.end());
}

}  // namespace

TableCall PartitionsCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload) {
  TableCall call{.kind = kind, .source = SlicesOf(payload)};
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
  return {.kind = kind, .pieces = {piece}, .source = SlicesOf(payload)};
}

TableCall OnTable(const store::Spec& spec, TableCall call) {
  call.table_name = spec.name;
  call.table = spec.id;
  call.drops = spec.drops;
  call.synchronous = spec.synchronous();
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

TableCall DenseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                    const DenseValues& values, std::span<float> out) {
  const WireType type = WireOf(kind, spec);
  const size_t size = store::BytesPerValue(type);
  const size_t sent = values.floats.empty() ? 0 : size;
  const size_t chunk_floats = spec.options.dim;
  TableCall call{.kind = kind};
  // A step holds all of a push or none. Servers check an asynchronous table's chunks.
  if (const uint64_t first = 0; spec.synchronous() && ops::Is<ops::Push>(kind)) {
    call.refusal = CheckFinite(spec, {&first, 1}, values.floats);
  }
  for (uint64_t chunk = 0; chunk < spec.chunks(); ++chunk) {
    call.pieces.push_back(
        {.partition = sharding.first() + spec.PartitionOf(chunk, sharding.partitions),
         .chunk = chunk,
         .offset = chunk * chunk_floats * sent,
         .bytes = spec.Width(chunk) * sent,
         .reply_bytes = out.empty() ? 0 : spec.Width(chunk) * size});
  }
  call.source = [values, type, size](size_t offset, size_t bytes) {
    if (!values.copy && type == WireType::kFloat32) return values.owner.Slice(offset, bytes);
    Buffer copy = Buffer::Allocate(bytes);
    store::Encode(type, values.floats.subspan(offset / size, bytes / size), copy.bytes());
    return copy;
  };
  if (!out.empty()) {
    call.sink = [out, type, size, chunk_floats](size_t chunk, const Buffer& reply) {
      const auto rest = out.subspan(chunk * chunk_floats);
      const auto part = rest.first(std::min(rest.size(), chunk_floats));
      if (reply.size() != part.size() * size)
        return Status(Code::kInternal, "a chunk has the wrong size");
      if (type == WireType::kFloat32 && out.size_bytes() >= kPastCacheBytes) {
        store::CopyPastCache(reply.bytes(), part);
      } else {
        store::Decode(type, reply.bytes(), part);
      }
      return Status();
    };
  }
  return OnTable(spec, std::move(call));
}

TableCall LoadCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                   const store::RowBatch& rows) {
  std::vector<TableRows> shares(sharding.partitions, {spec.id});
  const size_t count = rows.keys.size();
  for (size_t row = 0; row < count; ++row) {
    store::RowBatch& share = shares[spec.PartitionOf(rows.keys[row], sharding.partitions)].rows;
    share.keys.push_back(rows.keys[row]);
    AppendRow(rows.values, row, count, share.values);
    AppendRow(rows.state, row, count, share.state);
    AppendRow(rows.stamps, row, count, share.stamps);
    AppendRow(rows.sightings, row, count, share.sightings);
  }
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
  call.source = SlicesOf(PackRows(ordered));
  return ForEveryGroup(sharding, OnTable(spec, std::move(call)));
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
