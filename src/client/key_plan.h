// Which keys of a sparse call are sent, and in what order.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "store/shard.h"

namespace gradwire::ps {

struct Sharding;

// The distinct keys of a call, sorted by partition. A key's place there is its slot.
struct KeyPlan {
  static std::shared_ptr<const KeyPlan> Make(const Sharding& sharding, store::Keys keys);

  std::vector<uint64_t> keys;     // By slot.
  std::vector<uint32_t> origins;  // By slot: where the caller first has the key.
  // The caller's later places, each with its key's slot.
  std::vector<std::pair<uint32_t, uint32_t>> repeats;
  std::vector<uint32_t> counts;  // By partition.
};

// A push mostly has the keys of the last pull, or of the one before if the next batch is fetched
// ahead, and can share its plan. Any thread may call this.
class RecentPlans {
 public:
  std::shared_ptr<const KeyPlan> For(const Sharding& sharding, store::Keys keys);

 private:
  struct Kept {
    std::vector<uint64_t> keys;
    std::vector<uint32_t> order;  // Of the partitions.
    std::shared_ptr<const KeyPlan> plan;
  };

  std::mutex mutex_;
  std::array<std::shared_ptr<const Kept>, 2> kept_;  // The newest first.
};

}  // namespace gradwire::ps
