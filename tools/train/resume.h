// Chooses the checkpoint that a run goes on from. docs/trainer.md gives the rule.
#pragma once

#include <string>

#include "gradwire/node.h"
#include "train/cursor.h"
#include "train/dataset.h"
#include "train/options.h"

namespace gradwire::train {

struct Start {
  Cursor cursor;        // Where this worker goes on, also if it was restarted.
  bool trains = false;  // Whether the job began with steps to take. All workers agree on this.
};

// Called by all workers, before they open the tables. Checks `data`, and that all have the same
// plan for it, and restores. Worker 0 says on standard error what was restored.
Start Resume(Node& node, const Options& options, const Dataset& data);

// Whether two paths are spellings of one folder. Links are not followed.
bool SameFolder(const std::string& first, const std::string& second);

}  // namespace gradwire::train
