#include "server/memory_budget.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {
namespace {

constexpr uint64_t kSaveBytesOfShard = 4 * limits::kKiB;
// At worst a staged byte takes so many, when it is part of a new row of one float.
constexpr uint64_t kGrowthOfStaged = 16;

}  // namespace

MemoryBudget::Room MemoryBudget::RoomFor(uint64_t bytes, uint64_t rows, uint64_t shards) {
  // At worst, a 16-bit gradient becomes a value and three moments, and each row needs an index.
  const uint64_t growth = (8 * bytes) + (64 * rows);
  const Time now = world_.clock.Now();
  if (growth > allowance_ || now >= expires_) {
    free_ = world_.memory.Free();
    kept_ = free_.reserve() + (shards * kSaveBytesOfShard);
    // Other lanes and other processes draw on the same memory.
    const uint64_t spare = free_.bytes - std::min(free_.bytes, kept_);
    allowance_ = std::max<uint64_t>(spare / 4, 4 * limits::kMiB);
    expires_ = now + std::chrono::milliseconds(100);
  }
  allowance_ -= std::min(allowance_, growth);
  if (free_.bytes >= kept_) return Room::kPlenty;
  return free_.bytes >= free_.reserve() / 4 ? Room::kReserve : Room::kNone;
}

bool MemoryBudget::CouldStage(uint64_t bytes, uint64_t shards) {
  return RoomFor(0, 0, shards) == Room::kPlenty && bytes <= (free_.bytes - kept_) / kGrowthOfStaged;
}

Status MemoryBudget::Refusal() const {
  world_.log.Repeating(LogLevel::kError, "out_of_memory", {{"cause", free_.ToString()}});
  return Fail(Code::kResourceExhausted, "out of memory: ", free_.ToString(), ", and ",
              kept_ / limits::kMiB, " MiB are kept for requests and a last save",
              "; add servers or memory, or cap sparse tables with max_bytes");
}

}  // namespace gradwire::ps
