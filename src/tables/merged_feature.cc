#include "tables/merged_feature.h"

#include <algorithm>
#include <iterator>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::internal {

void MergedFeature::Merge(const Feature& feature, store::KeyIndex& index) {
  if (!feature.padding) {
    rows = index.Insert(feature.ids);
    return;
  }
  PooledVector<uint64_t> kept;
  kept.reserve(feature.ids.size());
  std::ranges::remove_copy(feature.ids, std::back_inserter(kept), *feature.padding);
  const PooledVector<uint32_t> numbers = index.Insert(kept);
  rows.reserve(feature.ids.size());
  for (auto next = numbers.begin(); const uint64_t id : feature.ids)
    rows.push_back(id == *feature.padding ? store::Bags::kLeftOut : *next++);
}

Status MergedFeature::TakeBags(const Bags& given) {
  const size_t ids = rows.size();
  const size_t count = given.count;
  const std::span<const int64_t> offsets = given.offsets;
  if (count > limits::kKeysPerCall)
    return Fail(Code::kInvalidArgument, "a feature has at most ", limits::kKeysPerCall, " bags");
  if (!given.weights.empty() && (given.pooling != Pooling::kSum || given.weights.size() != ids))
    return {Code::kInvalidArgument, "only a sum takes weights, and it needs one for each id"};

  if (offsets.empty()) {
    const size_t size = count == 0 ? 0 : ids / count;
    if (count > 0 && size * count != ids)
      return Fail(Code::kInvalidArgument, count, " bags cannot share ", ids, " ids equally");
    starts.resize(count + 1);
    for (size_t bag = 0; bag <= count; ++bag) starts[bag] = bag * size;
  } else if (offsets.size() != count && offsets.size() != count + 1) {
    return Fail(Code::kInvalidArgument, offsets.size(), " offsets do not fit ", count, " bags");
  } else if (offsets.front() != 0 || !std::ranges::is_sorted(offsets) ||
             std::cmp_greater(offsets.back(), ids)) {
    return Fail(Code::kInvalidArgument, "offsets say where each bag begins, so they must rise from",
                " 0 to at most ", ids, ", the number of ids");
  } else {
    starts.assign(count + 1, ids);
    std::ranges::copy(offsets, starts.begin());
  }
  weights.assign(given.weights.begin(), given.weights.end());
  mean = given.pooling == Pooling::kMean;
  return {};
}

Status MergedFeature::CheckRoom(size_t size, size_t stride) const {
  const size_t count = starts.size() - 1;
  if (count == 0 || (size >= dim && (count == 1 || stride <= (size - dim) / (count - 1))))
    return {};
  return Fail(Code::kInvalidArgument, size, " floats do not hold ", count, " rows of ", dim,
              " at a stride of ", stride);
}

}  // namespace gradwire::internal
