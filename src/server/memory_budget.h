#pragma once

#include <cstdint>

#include "base/world.h"

namespace gradwire::ps {

// Tells one lane whether its server has the memory for a write. Asking the system is slow, so each
// answer allows a share of what was free, for a moment.
class MemoryBudget {
 public:
  enum class Room : uint8_t {
    kPlenty,
    kReserve,  // Tables may not grow.
    kNone,     // Nor may rows change, since a snapshot's pages are copied when they do.
  };

  explicit MemoryBudget(World& world) : world_(world) {}

  // For a write that carries `bytes` in so many `rows`.
  Room RoomFor(uint64_t bytes, uint64_t rows);
  // The error for a write that found too little room. It is logged here.
  Status Refusal() const;

 private:
  World& world_;
  FreeMemory free_;
  uint64_t allowance_ = 0;
  Time expires_ = Time::min();
};

}  // namespace gradwire::ps
