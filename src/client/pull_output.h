#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "client/key_plan.h"
#include "client/sharding.h"
#include "gradwire/table_options.h"

namespace gradwire::ps {

// The caller's memory for the values that a call pulls. It only copies from a reply, which the
// server may still be able to change.
struct PullOutput {
  // Returns the memory that the piece's reply may be read straight into, if there is any.
  std::span<std::byte> PlaceOf(const Piece& piece) const;
  // Puts a piece's values at every place where the caller wants them.
  Status Take(const Piece& piece, const Buffer& reply);

  std::span<float> floats;  // This is empty if the call pulls nothing.
  size_t dim = 0;
  WireType type = WireType::kFloat32;
  std::shared_ptr<const KeyPlan> plan;  // This is null for a dense table.
  size_t pieces_left = 0;
  // A retry reads the call's own payload again, so a reply that fails must not have overwritten it.
  bool overlaps_payload = false;
};

}  // namespace gradwire::ps
