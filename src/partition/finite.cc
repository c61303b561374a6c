#include "partition/finite.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "store/floats.h"

namespace gradwire::ps {
namespace {

std::optional<size_t> FindNonFiniteOnWire(WireType type, std::span<const float> values) {
  if (type == WireType::kFloat32) return store::FindNonFinite(values);
  constexpr size_t kBlock = 1024;
  std::array<std::byte, 2 * kBlock> narrow;
  std::array<float, kBlock> wide;
  for (size_t first = 0; first < values.size(); first += kBlock) {
    const size_t count = std::min(kBlock, values.size() - first);
    store::Encode(type, values.subspan(first, count), std::span(narrow).first(2 * count));
    store::Decode(type, std::span(narrow).first(2 * count), std::span(wide).first(count));
    if (const auto index = store::FindNonFinite(std::span(wide).first(count)))
      return first + *index;
  }
  return {};
}

}  // namespace

bool PassAsFinite(const store::Spec& spec, std::span<const float> gradients) {
  return !spec.options.check_finite || !FindNonFiniteOnWire(spec.options.wire, gradients);
}

Status CheckFinite(const store::Spec& spec, store::Keys keys, std::span<const float> gradients) {
  const auto index =
      spec.options.check_finite ? FindNonFiniteOnWire(spec.options.wire, gradients) : std::nullopt;
  if (!index) return {};
  const uint64_t dim = spec.options.dim;
  const float value = gradients[*index];
  return Fail(Code::kInvalidArgument, "the gradient for ", spec.dense() ? "element " : "key ",
              spec.dense() ? keys[0] * dim + *index : keys[*index / dim], " of table ",
              Quote(spec.name), " is ", std::isnan(value) ? "NaN" : "infinite",
              std::isfinite(value) ? " in the table's wire type; scale it, or send fp32" : "");
}

}  // namespace gradwire::ps
