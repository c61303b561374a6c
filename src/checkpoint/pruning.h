// What a job removes from a series. It removes only what a save of its lineage wrote at that very
// place, and follows no link to do so. A job with an empty lineage removes nothing, and what it
// saves is never removed.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "checkpoint/series.h"

namespace gradwire::checkpoint {

// Notes in `draft` which save is making it.
Status WriteOwner(Disk& disk, const std::string& draft, SaveId save);

// Removes what a save writes, except for the owner file. It refuses a link.
Status EmptyDraft(Disk& disk, const std::string& draft);
// Removes the rest too. The folder stays if the user has put something in it.
Status RemoveDraft(Disk& disk, const std::string& draft);

// These two work on the lineage's drafts under `folder` whose saves have ended. Only numbers below
// `end` are removed, so that the highest number that a writer has been given stays in use.
Status EmptyEndedDrafts(Disk& disk, const std::string& folder, std::span<const SaveId> lineage);
Status RemoveEndedDrafts(Disk& disk, const std::string& folder, std::span<const SaveId> lineage,
                         uint32_t end);

// Removes the checkpoints of its lineage before `newest`, apart from the last `keep`, which include
// `newest`, and those that any remaining checkpoint in the folder is built on.
Status RemoveOldCheckpoints(Disk& disk, const Checkpoint& newest, int keep);

}  // namespace gradwire::checkpoint
