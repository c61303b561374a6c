// Which tables a job has, from a user's thread. These calls block.
#pragma once

#include <string_view>

#include "node/runtime.h"
#include "table/spec.h"

namespace gradwire::internal {

// Both give the spec for a handle. The scheduler decides whose options came first, so that the
// partitions cannot disagree.
Result<table::Spec> CreateTable(Runtime& runtime, table::Spec spec);
Result<table::Spec> FindTable(Runtime& runtime, std::string_view name);

}  // namespace gradwire::internal
