#include "client/table_call.h"

#include <algorithm>

#include "base/limits.h"
#include "base/text.h"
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

// Points to each slot's floats, which are the caller's own or a sum that is kept in `sums`.
std::vector<const float*> RowsToSend(const KeyPlan& plan, ops::Kind kind,
                                     std::span<const float> values, size_t dim,
                                     std::vector<float>& sums) {
  std::vector<const float*> rows(plan.origins.size());
  for (size_t slot = 0; slot < rows.size(); ++slot) rows[slot] = &values[plan.origins[slot] * dim];
  if (!ops::Is<ops::Set>(kind)) sums.reserve(std::min(plan.repeats.size(), rows.size()) * dim);
  for (const auto& [place, slot] : plan.repeats) {
    const float* repeat = &values[place * dim];
    if (ops::Is<ops::Set>(kind)) {
      rows[slot] = repeat;
      continue;
    }
    if (rows[slot] == &values[plan.origins[slot] * dim]) {
      rows[slot] = &*sums.insert(sums.end(), rows[slot], rows[slot] + dim);
    }
    float* sum = sums.data() + (rows[slot] - sums.data());
    for (size_t i = 0; i < dim; ++i) sum[i] += repeat[i];
  }
  return rows;
}

// Checks each piece's gradients while they are in the cache, so that a push is refused whole.
Result<Buffer> Gather(const TableCall& call, const KeyPlan& plan,
                      const std::vector<const float*>& rows, const store::Spec& spec,
                      WireType type) {
  if (call.pieces.empty()) return Buffer();
  const size_t dim = spec.options.dim;
  Buffer payload =
      Buffer::Allocate(call.pieces.back().offset + wire::Padded(call.pieces.back().bytes));
  std::vector<float> wide;
  size_t slot = 0;
  for (const Piece& piece : call.pieces) {
    std::byte* out = payload.data() + piece.offset;
    std::fill(out + piece.bytes, out + wire::Padded(piece.bytes), std::byte{});
    const auto keys = std::span(plan.keys).subspan(slot, piece.keys);
    out = std::ranges::copy(std::as_bytes(keys), out).out;
    if (!rows.empty()) {
      if (type != WireType::kFloat32) wide.resize(piece.keys * dim);
      float* into = wide.empty() ? reinterpret_cast<float*>(out) : wide.data();
      for (size_t i = 0; i < piece.keys; ++i) store::CopyRow(rows[slot + i], dim, into + i * dim);
      if (!ops::Is<ops::Set>(call.kind))
        GW_RETURN_IF_ERROR(CheckFinite(spec, keys, {into, piece.keys * dim}));
      if (!wide.empty()) store::Encode(type, wide, {out, wide.size() * store::BytesPerValue(type)});
    }
    slot += piece.keys;
  }
  return payload;
}

// The sink of a pull, which copies each row to every place where the caller has its key.
class Scatter {
 public:
  Scatter(std::shared_ptr<const KeyPlan> plan, const std::vector<Piece>& pieces,
          std::span<float> out, size_t dim, WireType type)
      : plan_(std::move(plan)), out_(out), dim_(dim), type_(type), pieces_left_(pieces.size()) {
    for (const Piece& piece : pieces) first_slots_.push_back(first_slots_.back() + piece.keys);
  }

  Status operator()(size_t piece, const Buffer& reply) {
    const size_t first = first_slots_[piece];
    const size_t count = first_slots_[piece + 1] - first;
    if (reply.size() != count * dim_ * store::BytesPerValue(type_)) {
      return {Code::kInternal, "a reply has the wrong size"};
    }
    const float* rows = reply.as<float>().data();
    if (type_ != WireType::kFloat32) {
      wide_.resize(count * dim_);
      store::Decode(type_, reply.bytes(), wide_);
      rows = wide_.data();
    }
    for (size_t i = 0; i < count; ++i) store::CopyRow(rows + i * dim_, dim_, RowOf(first + i));
    if (--pieces_left_ > 0) return {};
    for (const auto& [place, slot] : plan_->repeats)
      store::CopyRow(RowOf(slot), dim_, &out_[place * dim_]);
    return {};
  }

 private:
  float* RowOf(size_t slot) const { return &out_[plan_->origins[slot] * dim_]; }

  std::shared_ptr<const KeyPlan> plan_;
  const std::span<float> out_;
  const size_t dim_;
  const WireType type_;
  std::vector<size_t> first_slots_{0};  // The first slot of each piece, and then the total.
  size_t pieces_left_;
  std::vector<float> wide_;
};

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

// Packs keys and rows by their plan, and puts the rows that come back where the caller wants them.
TableCall SparseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const float> values,
                     std::span<float> out) {
  const size_t dim = spec.options.dim;
  const WireType type = WireOf(kind, spec);
  const size_t row_bytes = dim * store::BytesPerValue(type);
  const size_t most_keys = limits::kChunkBytes / (sizeof(uint64_t) + dim * sizeof(float));

  TableCall call{.kind = kind};
  call.pieces.reserve(std::min<size_t>(sharding.partitions, plan->keys.size()));
  size_t offset = 0;
  for (const uint32_t partition : sharding.order) {
    for (size_t left = plan->counts[partition]; left > 0;) {
      const size_t count = std::min(left, most_keys);
      const size_t bytes = count * (sizeof(uint64_t) + (values.empty() ? 0 : row_bytes));
      call.pieces.push_back({sharding.first() + partition, static_cast<uint32_t>(count), 0, offset,
                             bytes, out.empty() ? 0 : count * row_bytes});
      offset += wire::Padded(bytes);
      left -= count;
    }
  }

  std::vector<float> sums;
  const auto rows =
      values.empty() ? std::vector<const float*>() : RowsToSend(*plan, kind, values, dim, sums);
  auto gathered = Gather(call, *plan, rows, spec, type);
  if (!gathered.ok()) return OnTable(spec, {.kind = kind, .refusal = gathered.status()});
  call.source = SlicesOf(std::move(*gathered));
  if (!out.empty()) call.sink = Scatter(std::move(plan), call.pieces, out, dim, type);
  return OnTable(spec, std::move(call));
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
