// Which tables a job has, from a user's thread. These calls block.
#pragma once

#include <string_view>

#include "node/runtime.h"
#include "store/spec.h"

namespace gradwire::internal {

// Both give the spec for a handle. The scheduler decides whose options came first, so that the
// partitions cannot disagree.
Result<store::Spec> CreateTable(Runtime& runtime, store::Spec spec);
Result<store::Spec> FindTable(Runtime& runtime, std::string_view name);

}  // namespace gradwire::internal
