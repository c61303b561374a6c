#pragma once

#include <span>

#include "gradwire/status.h"
#include "store/shard.h"

namespace gradwire::ps {

// If the table checks, names the key of the first gradient that is NaN or infinite, or will be in
// the table's wire type. For a dense table, `keys` has the chunk that the gradients begin with.
Status CheckFinite(const store::Spec& spec, store::Keys keys, std::span<const float> gradients);

}  // namespace gradwire::ps
