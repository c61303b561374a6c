#include "store/half_rows.h"

#include <algorithm>
#include <bitset>
#include <cmath>
#include <cstring>

#include "base/text.h"
#include "store/floats.h"
#include "store/halves.h"

namespace gradwire::store {
namespace {

// Calls use(i) for each i below `count`. Blocks of a fixed length compile to vectors with no tests.
void ForEachPlace(size_t count, const auto& use) {
  constexpr size_t kBlock = 32;
  size_t done = 0;
  for (; done + kBlock <= count; done += kBlock) {
#pragma GCC unroll 1
    for (size_t i = 0; i < kBlock; ++i) use(done + i);
  }
  for (; done < count; ++done) use(done);
}

template <typename Half>
void WidenRow(const std::byte* __restrict row, size_t dim, float* __restrict out) {
  ForEachPlace(dim, [=](size_t i) {
    uint16_t half = 0;
    std::memcpy(&half, row + (i * sizeof(half)), sizeof(half));
    out[i] = Half::Widen(half);
  });
}

// The seed is random, so each place's bits are too. The golden ratio spreads them evenly over a
// row.
template <auto kRound>
void NarrowRow(const float* __restrict values, size_t dim, uint32_t seed,
               std::byte* __restrict row) {
  ForEachPlace(dim, [=](size_t i) {
    const uint16_t half = kRound(values[i], seed + (static_cast<uint32_t>(i) * 0x9e3779b9));
    std::memcpy(row + (i * sizeof(half)), &half, sizeof(half));
  });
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
  std::bitset<1024> maybe_seen;
  count_ = 0;
  for (const RowRef& row : rows.first(std::min(rows.size(), kRows))) {
    const size_t bit =
        (reinterpret_cast<uintptr_t>(row.values) / sizeof(float)) % maybe_seen.size();
    if (maybe_seen[bit] && std::ranges::count(std::span(stored_).first(count_), row.values) > 0)
      break;
    maybe_seen[bit] = true;
    stored_[count_] = row.values;
    wide_[count_] = {copies + (count_ * spec_.options.dim), row.state, row.gradient};
    ++count_;
  }
  ReadValues(spec_, {stored_.data(), count_}, copies, isa_);
  return std::span(wide_).first(count_);
}

bool HalfUpdate::Narrow(const std::array<uint32_t, kRows>& seeds) {
  const size_t dim = spec_.options.dim;
  const std::span<const float> copies = copies_.as<float>().first(count_ * dim);
  const auto narrow = [&]<auto kRound>() {
    for (size_t i = 0; i < count_; ++i)
      NarrowRow<kRound>(&copies[i * dim], dim, seeds[i], reinterpret_cast<std::byte*>(stored_[i]));
  };
  return WithHalf(spec_.options.storage, [&]<typename Half>(Half) {
    const bool in_range = Vectorized(isa_, [&] {
      uint32_t largest = 0;
      for (const float value : copies) largest = std::max(largest, MagnitudeOf(value));
      if (largest > BitsOf(Half::kLargest)) return false;
      narrow.template operator()<Half::RoundAtRandom>();
      return true;
    });
    if (in_range) return false;
    narrow.template operator()<RoundAnyAtRandom<Half>>();
    return std::ranges::any_of(copies, [](float value) {
      return std::isfinite(value) && std::abs(value) > Half::kLargest;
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
