#pragma once

#include <span>

#include "gradwire/status.h"
#include "store/shard.h"

namespace gradwire::ps {

// Whether CheckFinite would let these gradients pass.
bool PassAsFinite(const store::Spec& spec, std::span<const float> gradients);
// If the table has check_finite, the error names the first gradient that is NaN or infinite, or
// will be in the table's wire type. For a dense table, `keys` has the gradients' first chunk.
Status CheckFinite(const store::Spec& spec, store::Keys keys, std::span<const float> gradients);

}  // namespace gradwire::ps
