#pragma once

#include <cstdint>

#include "base/world.h"

namespace gradwire::ps {

// Tells one lane whether its server has the memory for a write. Asking the system is slow, so the
// lane asks again only when it has used a share of what was free, or a moment has passed.
class MemoryBudget {
 public:
  enum class Room : uint8_t {
    kPlenty,
    kReserve,  // Tables may not grow.
    kNone,     // Rows may not even change, since that copies the pages that a snapshot shares.
  };

  explicit MemoryBudget(World& world) : world_(world) {}

  // Returns the room for a write that carries `bytes` in so many `rows`. A save takes a snapshot of
  // each of the server's `shards`, so the room for those is kept too.
  Room RoomFor(uint64_t bytes, uint64_t rows, uint64_t shards);
  // Whether the server could keep so many staged bytes, and the rows that they may become.
  bool CouldStage(uint64_t bytes, uint64_t shards);
  // Logs and returns the error for a write that found too little room.
  Status Refusal() const;

 private:
  World& world_;
  FreeMemory free_;
  uint64_t kept_ = 0;       // The bytes of free_ that tables may not use.
  uint64_t allowance_ = 0;  // The bytes that writes may take before free_ is read again.
  Time expires_ = Time::min();
};

}  // namespace gradwire::ps
