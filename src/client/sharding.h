#pragma once

#include <cstdint>

#include "base/recycler.h"

namespace gradwire::ps {

// The partitions that a client's calls go to.
struct Sharding {
  uint32_t first() const { return group * partitions; }

  uint32_t partitions = 0;  // The number of partitions in one server group.
  uint32_t groups = 1;
  uint32_t group = 0;
  PooledVector<uint32_t> order;  // It holds 0 to partitions - 1, with those of one lane together.
};

// One partition's share of a table call.
struct Piece {
  uint32_t partition = 0;
  uint32_t keys = 0;
  uint32_t first_slot = 0;  // Where a sparse piece's keys begin in the call's KeyPlan.
  uint64_t chunk = 0;
  // The piece's place in the call's payload. Pieces that are adjacent there may share a request.
  size_t offset = 0;
  size_t bytes = 0;
  size_t reply_bytes = 0;  // The expected size of the reply.
};

}  // namespace gradwire::ps
