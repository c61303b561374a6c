#pragma once

#include <cstdint>
#include <span>

#include "store/isa.h"
#include "store/spec.h"

namespace gradwire::store {

// Gives the values that the row or chunk `key` has before any write. They must never change, since
// stored checkpoints depend on them. A dense table's values do not depend on its chunk length.
void FillInitial(const Spec& spec, uint64_t key, std::span<float> out, Isa isa = BestIsa());

}  // namespace gradwire::store
