#pragma once

#include <optional>
#include <string>
#include <vector>

namespace gradwire::train {

// The workers' states in the newest checkpoint under `folder`, read from its manifest as
// docs/checkpoint-format.md describes it. Unlike a restore, this loads no table. The list is empty
// if there is no checkpoint, and there is none if the manifest cannot be read.
std::optional<std::vector<std::string>> SavedStates(const std::string& folder);

}  // namespace gradwire::train
