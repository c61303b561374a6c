#include "store/gradient_sum.h"

#include <algorithm>

#include "base/text.h"
#include "store/floats.h"

namespace gradwire::store {

void GradientSum::Add(Keys keys, std::span<const float> gradients, std::span<const uint32_t> uses) {
  const PooledVector<uint32_t> numbers = index_.Insert(keys);
  if (!uses.empty()) uses_.resize(index_.keys().size());
  for (size_t i = 0; i < uses.size(); ++i)
    uses_[numbers[i]] += std::min(uses[i], UINT32_MAX - uses_[numbers[i]]);
  const size_t width = dense_ ? gradients.size() : dim_;
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto gradient = gradients.subspan(i * width, width);
    if (const size_t start = numbers[i] * dim_; start == sums_.size()) {
      sums_.insert(sums_.end(), gradient.begin(), gradient.end());
      sums_.resize(start + dim_);
    } else {
      Accumulate(std::span(sums_).subspan(start, width), gradient);
    }
  }
}

void GradientSum::Divide(float divisor) { store::Divide(sums_, divisor); }

Status GradientSum::ApplyTo(Shard& shard, uint64_t step) const {
  const Spec& spec = shard.spec();
  const Keys keys = index_.keys();
  if (const auto bad = spec.options.check_finite ? FindNonFinite(sums_) : std::nullopt) {
    const uint64_t key = keys[*bad / dim_];
    return Fail(Code::kInvalidArgument, "table ", Quote(spec.name), ": the gradients of step ",
                step, " sum to ", sums_[*bad], dense_ ? " at index " : " for key ",
                dense_ ? (key * dim_) + (*bad % dim_) : key, "; scale or clip them");
  }
  if (!dense_) return shard.Push(keys, sums_, step, {}, uses_);
  for (size_t i = 0; i < keys.size(); ++i) {
    const auto sum = std::span(sums_).subspan(i * dim_, spec.Width(keys[i]));
    GW_RETURN_IF_ERROR(shard.Push(keys.subspan(i, 1), sum, step));
  }
  return {};
}

}  // namespace gradwire::store
