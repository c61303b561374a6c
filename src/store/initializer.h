#pragma once

#include <cstdint>
#include <span>

#include "store/isa.h"
#include "store/spec.h"

namespace gradwire::store {

// The values of the row or chunk `key` before any write. Stored checkpoints depend on them, so
// they never change. Those of a dense table do not depend on its chunk length.
void FillInitial(const Spec& spec, uint64_t key, std::span<float> out, Isa isa = BestIsa());

}  // namespace gradwire::store
