// The points at which the workers wait for each other. A restarted worker skips those that the
// others have passed, where it would wait for ever.
#pragma once

#include <cstdint>

#include "gradwire/node.h"
#include "train/cursor.h"
#include "train/options.h"

namespace gradwire::train {

// Restores if asked to, checks that all workers have the same layout, and returns the position
// that this worker goes on from.
uint64_t MeetToStart(Node& node, const Options& options, const Layout& layout);

// Waits until all have trained, and every server group holds the whole model.
void MeetToEnd(Node& node);

void MeetToSave(Node& node, const std::string& folder, const Cursor& cursor);

}  // namespace gradwire::train
