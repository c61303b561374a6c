// Which keys of a sparse call are sent, and in what order.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>

#include "base/mutex.h"
#include "base/recycler.h"
#include "store/shard.h"

namespace gradwire::ps {

struct Sharding;

struct CallKeys {
  store::Keys keys;
  bool distinct = false;  // The caller knows that no key repeats.
  // How often each key occurred before the caller merged its repeats. If this is empty, once.
  std::span<const uint32_t> uses;
};

// The distinct keys of a call, sorted by partition. A key's place there is its slot.
struct KeyPlan {
  static std::shared_ptr<const KeyPlan> Make(const Sharding& sharding, CallKeys given);

  PooledVector<uint64_t> keys;     // The key in each slot.
  PooledVector<uint32_t> origins;  // For each slot, the first place where the caller has its key.
  // The places where the caller repeats a key, each with the key's slot.
  PooledVector<std::pair<uint32_t, uint32_t>> repeats;
  PooledVector<uint32_t> counts;  // The number of keys for each partition.
};

// A push mostly has the keys of the last pull, or of the one before if the next batch is fetched
// ahead, and can share its plan. Any thread may call this.
class RecentPlans {
 public:
  std::shared_ptr<const KeyPlan> For(const Sharding& sharding, CallKeys given);

 private:
  struct Kept {
    PooledVector<uint64_t> keys;
    PooledVector<uint32_t> order;  // The Sharding::order that the plan was made for.
    std::shared_ptr<const KeyPlan> plan;
  };

  Mutex mutex_;
  std::array<std::shared_ptr<const Kept>, 2> kept_ GW_GUARDED_BY(mutex_);  // The newest is first.
};

}  // namespace gradwire::ps
