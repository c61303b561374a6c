#include "client/row_packer.h"

#include <algorithm>

#include "base/text.h"
#include "partition/finite.h"
#include "store/floats.h"
#include "store/half_rows.h"

namespace gradwire::ps {

RowPacker::RowPacker(const store::Spec& spec, const ops::Kind& kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const Piece> pieces,
                     std::span<const float> values, std::span<const uint32_t> uses)
    : spec_(spec),
      dim_(spec.options.dim),
      sets_(Is<ops::Set>(kind)),
      type_(WireOf(kind, spec)),
      plan_(std::move(plan)),
      pieces_(pieces.begin(), pieces.end()),
      values_(values),
      rows_(plan_->origins.size()),
      payload_(Buffer::Allocate(pieces.back().offset + Padded(pieces.back().bytes))) {
  std::ranges::transform(plan_->origins, rows_.begin(),
                         [this](size_t place) { return &values_[place * dim_]; });
  if (sets_) {
    for (const auto& [place, slot] : plan_->repeats) rows_[slot] = &values_[place * dim_];
  } else {
    SumRepeats();
  }
  if (CarriesUses(kind, spec)) CountUses(uses);
  if (type_ == WireType::kFloat32) return;
  wide_ = Buffer::Allocate(std::ranges::max(pieces, {}, &Piece::keys).keys * dim_ * sizeof(float));
}

void RowPacker::SumRepeats() {
  sums_.reserve(std::min(plan_->repeats.size(), rows_.size()) * dim_);
  for (const auto& [place, slot] : plan_->repeats) {
    if (rows_[slot] == &values_[plan_->origins[slot] * dim_]) {
      sums_.resize(sums_.size() + dim_);
      float* fresh = &sums_[sums_.size() - dim_];
      store::CopyRow(std::exchange(rows_[slot], fresh), dim_, fresh);
    }
    float* sum = sums_.data() + (rows_[slot] - sums_.data());
    const float* repeat = &values_[place * dim_];
    for (size_t i = 0; i < dim_; ++i) sum[i] += repeat[i];
  }
}

void RowPacker::CountUses(std::span<const uint32_t> given) {
  const auto uses_at = [given](size_t place) { return given.empty() ? 1 : given[place]; };
  uses_.resize(rows_.size());
  std::ranges::transform(plan_->origins, uses_.begin(), uses_at);
  for (const auto& [place, slot] : plan_->repeats)
    uses_[slot] += std::min(uses_at(place), UINT32_MAX - uses_[slot]);
}

Status RowPacker::Check() const {
  if (sets_) return CheckValues();
  if (PassAsFinite(spec_, values_) && PassAsFinite(spec_, sums_)) return {};
  // Only what is sent counts, and a sum may fit the wire type although its terms do not.
  for (size_t slot = 0; slot < rows_.size(); ++slot)
    GW_RETURN_IF_ERROR(CheckFinite(spec_, {&plan_->keys[slot], 1}, {rows_[slot], dim_}));
  return {};
}

Status RowPacker::CheckValues() const {
  for (size_t slot = 0; spec_.keeps_halves() && slot < rows_.size(); ++slot)
    GW_RETURN_IF_ERROR(store::CheckStorable(spec_, {&plan_->keys[slot], 1}, {rows_[slot], dim_}));
  return {};
}

// The first request is small so that the lane starts early, and later ones larger since each costs
// the lane a reply. A small rest is not worth a request of its own.
size_t RowPacker::Pack(size_t first_bytes) {
  const size_t begin = pieces_[next_].offset;
  const size_t bytes = std::clamp(2 * begin, first_bytes, 3 * first_bytes);
  const size_t end = begin + bytes + bytes / 2 > payload_.size() ? payload_.size() : begin + bytes;
  do {
    PackPiece(pieces_[next_++]);
  } while (!done() && pieces_[next_].offset + pieces_[next_].bytes <= end);
  return done() ? payload_.size() : pieces_[next_].offset;
}

void RowPacker::PackPiece(const Piece& piece) {
  std::byte* out = payload_.data() + piece.offset;
  std::fill(out + piece.bytes, out + Padded(piece.bytes), std::byte{});
  const auto keys = std::span(plan_->keys).subspan(piece.first_slot, piece.keys);
  out = std::ranges::copy(std::as_bytes(keys), out).out;
  if (!uses_.empty())
    out = std::ranges::copy(std::as_bytes(std::span(uses_).subspan(piece.first_slot, piece.keys)),
                            out)
              .out;
  const size_t dim = dim_;
  const float* const* rows = &rows_[piece.first_slot];
  float* into = wide_.empty() ? reinterpret_cast<float*>(out) : wide_.as<float>().data();
  for (size_t i = 0; i < keys.size(); ++i) store::CopyRow(rows[i], dim, into + i * dim);
  if (wide_.empty()) return;
  const size_t floats = keys.size() * dim;
  store::Encode(type_, {into, floats}, {out, floats * store::BytesPerValue(type_)});
}

}  // namespace gradwire::ps
