#pragma once

#include "gradwire/node.h"
#include "gradwire/status.h"
#include "train/options.h"

namespace gradwire::train {

// One worker's whole part in a run. Worker 0 also evaluates, and prints the report.
Status Train(Node& node, const Options& options);

}  // namespace gradwire::train
