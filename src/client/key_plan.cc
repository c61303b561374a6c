#include "client/key_plan.h"

#include <algorithm>

#include "base/hash.h"
#include "client/sharding.h"
#include "store/isa.h"
#include "store/key_index.h"

namespace gradwire::ps {
namespace {

// A plan that is kept costs about 20 bytes a key.
constexpr size_t kMostKeptKeys = size_t{1} << 18;

}  // namespace

std::shared_ptr<const KeyPlan> KeyPlan::Make(const Sharding& sharding, CallKeys given) {
  const store::Keys keys = given.keys;
  store::KeyIndex index;
  const PooledVector<uint32_t> numbers = index.Insert(given.distinct ? store::Keys() : keys);
  const store::Keys distinct = given.distinct ? keys : index.keys();

  // For each distinct key, this holds first its partition and later its slot.
  PooledVector<uint32_t> places(distinct.size());
  store::Vectorized(store::BestIsa(), [distinct, count = sharding.partitions, out = places.data()] {
    for (size_t i = 0; i < distinct.size(); ++i) out[i] = PartitionOfKey(distinct[i], count);
  });
  KeyPlan plan{.keys = PooledVector<uint64_t>(places.size()),
               .origins = PooledVector<uint32_t>(places.size()),
               .repeats = PooledVector<std::pair<uint32_t, uint32_t>>(keys.size() - places.size()),
               .counts = PooledVector<uint32_t>(sharding.partitions)};
  for (const uint32_t partition : places) ++plan.counts[partition];
  PooledVector<uint32_t> next_slot(sharding.partitions);
  uint32_t slots = 0;
  for (const uint32_t partition : sharding.order) {
    next_slot[partition] = std::exchange(slots, slots + plan.counts[partition]);
  }

  for (uint32_t i = 0, seen = 0; i < keys.size(); ++i) {
    if (given.distinct || numbers[i] == seen) {
      const uint32_t slot = next_slot[places[seen]]++;
      places[seen++] = slot;
      plan.keys[slot] = keys[i];
      plan.origins[slot] = i;
    } else {
      plan.repeats[i - seen] = {i, places[numbers[i]]};
    }
  }
  return MakePooled<KeyPlan>(std::move(plan));
}

std::shared_ptr<const KeyPlan> RecentPlans::For(const Sharding& sharding, CallKeys given) {
  const store::Keys keys = given.keys;
  if (keys.size() > kMostKeptKeys) return KeyPlan::Make(sharding, given);
  {
    const MutexLock lock(mutex_);
    for (const auto& kept : kept_) {
      if (kept && std::ranges::equal(kept->keys, keys) && kept->order == sharding.order)
        return kept->plan;
    }
  }
  auto made = MakePooled<Kept>(
      Kept{{keys.begin(), keys.end()}, sharding.order, KeyPlan::Make(sharding, given)});
  const MutexLock lock(mutex_);
  kept_[1] = std::exchange(kept_[0], std::move(made));
  return kept_[0]->plan;
}

}  // namespace gradwire::ps
