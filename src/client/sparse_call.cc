// Packs keys and rows by their plan, and puts the rows that come back where the caller wants them.
#include <algorithm>
#include <memory>

#include "base/limits.h"
#include "base/text.h"
#include "client/table_call.h"
#include "partition/finite.h"
#include "store/floats.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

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
  call.source = [payload = std::move(*gathered)](size_t from, size_t bytes) {
    return payload.Slice(from, bytes);
  };
  if (!out.empty()) call.sink = Scatter(std::move(plan), call.pieces, out, dim, type);
  return OnTable(spec, std::move(call));
}

}  // namespace gradwire::ps
