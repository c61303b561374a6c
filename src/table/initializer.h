#pragma once

#include <cstdint>
#include <span>

#include "table/isa.h"
#include "table/spec.h"

namespace gradwire::table {

// The values of the row or chunk `key` before any write. Stored checkpoints depend on them, so
// they never change. Those of a dense table do not depend on its chunk length.
void FillInitial(const Spec& spec, uint64_t key, std::span<float> out, Isa isa = BestIsa());

}  // namespace gradwire::table
