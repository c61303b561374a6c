// A user's folder holds a numbered series of checkpoints, each in a folder of its own. One is a
// draft until its manifest appears, so a failure at any point leaves the earlier ones whole.
//
// A save is BeginCheckpoint, WriteShard for each partition on any host, then CommitCheckpoint. A
// folder takes one save at a time, and a save that fails begins again with a new draft.
#pragma once

#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// Makes a draft under `folder`, and returns its path. Frees the space of earlier drafts.
Result<std::string> BeginCheckpoint(Disk& disk, const std::string& folder);

struct Committed {
  Status pruning;  // An error here is worth a warning, but the new checkpoint stands.
};

// Checks that each shard file is there at its size, and writes the manifest. Then removes all but
// the last `keep` checkpoints, or none if it is 0. Only files that a save writes are ever removed.
Result<Committed> CommitCheckpoint(Disk& disk, const std::string& draft, const Manifest& manifest,
                                   int keep);

// Reads the manifest of the newest checkpoint under `folder`, or else of `folder` itself. Gives
// kNotFound only if there is none: a damaged one is refused, not passed over.
Result<Checkpoint> OpenCheckpoint(Disk& disk, const std::string& folder);

}  // namespace gradwire::checkpoint
