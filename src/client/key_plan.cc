#include "client/key_plan.h"

#include <algorithm>

#include "base/hash.h"
#include "client/table_call.h"
#include "store/key_index.h"

namespace gradwire::ps {
namespace {

// A plan that is kept costs about 20 bytes a key.
constexpr size_t kMostKeptKeys = size_t{1} << 18;

}  // namespace

std::shared_ptr<const KeyPlan> KeyPlan::Make(const Sharding& sharding, store::Keys keys) {
  store::KeyIndex index;
  const std::vector<uint32_t> numbers = index.Insert(keys);

  // For each distinct key, this holds first its partition and later its slot.
  std::vector<uint32_t> places(index.keys().size());
  std::ranges::transform(index.keys(), places.begin(), [count = sharding.partitions](uint64_t key) {
    return PartitionOfKey(key, count);
  });
  KeyPlan plan{.keys = std::vector<uint64_t>(places.size()),
               .origins = std::vector<uint32_t>(places.size()),
               .counts = std::vector<uint32_t>(sharding.partitions)};
  for (const uint32_t partition : places) ++plan.counts[partition];
  std::vector<uint32_t> next_slot(sharding.partitions);
  uint32_t slots = 0;
  for (const uint32_t partition : sharding.order) {
    next_slot[partition] = std::exchange(slots, slots + plan.counts[partition]);
  }
  for (uint32_t& place : places) place = next_slot[place]++;

  for (uint32_t i = 0, seen = 0; i < keys.size(); ++i) {
    if (numbers[i] == seen) {
      plan.keys[places[seen]] = keys[i];
      plan.origins[places[seen++]] = i;
    } else {
      plan.repeats.emplace_back(i, places[numbers[i]]);
    }
  }
  return std::make_shared<const KeyPlan>(std::move(plan));
}

std::shared_ptr<const KeyPlan> RecentPlans::For(const Sharding& sharding, store::Keys keys) {
  if (keys.size() > kMostKeptKeys) return KeyPlan::Make(sharding, keys);
  {
    const MutexLock lock(mutex_);
    for (const auto& kept : kept_) {
      if (kept && std::ranges::equal(kept->keys, keys) && kept->order == sharding.order)
        return kept->plan;
    }
  }
  auto made = std::make_shared<const Kept>(
      Kept{{keys.begin(), keys.end()}, sharding.order, KeyPlan::Make(sharding, keys)});
  const MutexLock lock(mutex_);
  kept_[1] = std::exchange(kept_[0], std::move(made));
  return kept_[0]->plan;
}

}  // namespace gradwire::ps
