#include "store/half_rows.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "store/floats.h"
#include "store/halves.h"

namespace gradwire::store {
namespace {

template <typename Half>
void WidenRow(const std::byte* __restrict row, size_t dim, float* __restrict out) {
  for (size_t i = 0; i < dim; ++i) {
    uint16_t half = 0;
    std::memcpy(&half, row + (i * sizeof(half)), sizeof(half));
    out[i] = Half::Widen(half);
  }
}

// Returns the largest magnitude.
template <typename Half>
uint32_t NarrowRow(const float* __restrict values, uint32_t dim, uint32_t seed,
                   std::byte* __restrict row) {
  uint32_t largest = 0;
  uint32_t place = 0;
  for (size_t i = 0; i < dim; ++i, place += 0x9e3779b9) {
    const uint16_t half = Half::RoundAtRandom(values[i], (seed ^ place) * 0x85ebca6b);
    std::memcpy(row + (i * sizeof(half)), &half, sizeof(half));
    largest = std::max(largest, MagnitudeOf(values[i]));
  }
  return largest;
}

auto WithHalf(FloatType type, const auto& use) {
  return type == FloatType::kFloat16 ? use(Float16()) : use(BFloat16());
}

}  // namespace

void ReadValues(const Spec& spec, std::span<const float* const> rows, float* out, Isa isa) {
  const size_t dim = spec.options.dim;
  if (!spec.keeps_halves()) {
    for (size_t i = 0; i < rows.size(); ++i) {
      if (rows[i] != nullptr) CopyRow(rows[i], dim, out + (i * dim));
    }
    return;
  }
  WithHalf(spec.options.storage, [=]<typename Half>(Half) {
    Vectorized(isa, [=] {
      for (size_t i = 0; i < rows.size(); ++i) {
        if (rows[i] != nullptr)
          WidenRow<Half>(reinterpret_cast<const std::byte*>(rows[i]), dim, out + (i * dim));
      }
    });
  });
}

HalfUpdate::HalfUpdate(const Spec& spec, Isa isa)
    : spec_(spec), isa_(isa), copies_(Buffer::Allocate(kRows * spec.options.dim * sizeof(float))) {}

std::span<const RowRef> HalfUpdate::Widen(std::span<const RowRef> rows) {
  float* const copies = copies_.as<float>().data();
  count_ = 0;
  for (const RowRef& row : rows.first(std::min(rows.size(), kRows))) {
    if (std::ranges::count(std::span(stored_).first(count_), row.values) > 0) break;
    stored_[count_] = row.values;
    wide_[count_] = {copies + (count_ * spec_.options.dim), row.state, row.gradient};
    ++count_;
  }
  ReadValues(spec_, {stored_.data(), count_}, copies, isa_);
  return std::span(wide_).first(count_);
}

bool HalfUpdate::Narrow(const std::array<uint32_t, kRows>& seeds) {
  return WithHalf(spec_.options.storage, [&]<typename Half>(Half) {
    return Vectorized(isa_, [&] {
      uint32_t largest = 0;
      for (size_t i = 0; i < count_; ++i) {
        auto* row = reinterpret_cast<std::byte*>(stored_[i]);
        largest =
            std::max(largest, NarrowRow<Half>(wide_[i].values, spec_.options.dim, seeds[i], row));
      }
      return largest > BitsOf(Half::kLargest) && largest < kFloatInfinity;
    });
  });
}

void RoundToNearest(FloatType type, std::span<float> values) {
  if (type == FloatType::kFloat32) return;
  WithHalf(type, [=]<typename Half>(Half) {
    Vectorized(BestIsa(), [=] {
      for (float& value : values) value = Half::Widen(Half::Round(value));
    });
  });
}

Status CheckStorable(const Spec& spec, std::span<const uint64_t> keys,
                     std::span<const float> values) {
  if (!spec.keeps_halves()) return {};
  const float largest = spec.largest_value();
  const auto bad = std::ranges::find_if(
      values, [largest](float value) { return std::abs(value) > largest && std::isfinite(value); });
  if (bad == values.end()) return {};
  return Fail(Code::kInvalidArgument, "table ", Quote(spec.name), " cannot hold ", *bad,
              " for key ", keys[(bad - values.begin()) / spec.options.dim],
              ", as its storage ends at ", largest, "; choose a storage with a wider range");
}

}  // namespace gradwire::store
