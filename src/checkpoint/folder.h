// Adding a checkpoint to a series; see series.h.
//
// A save is BeginCheckpoint, WriteShard for each partition on any host, then CommitCheckpoint. A
// save that fails calls AbandonCheckpoint, and begins again with a new draft. A job makes one save
// at a time, but any number of jobs may share a folder.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/disk.h"
#include "checkpoint/series.h"
#include "gradwire/config.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// The code for a host that does not see what another has written. Either the folder is not shared,
// or NFS has cached "not found". So the caller refreshes its listings, and retries for a while.
inline constexpr Code kNotShared = Code::kFailedPrecondition;
inline constexpr Duration kLookAgainAfter = std::chrono::milliseconds(250);
constexpr Duration LongestCaching(Duration heartbeat_timeout) { return 4 * heartbeat_timeout; }
// Opening a folder makes NFS ask its server about it, unless it is mounted with nocto.
void RefreshListings(Disk& disk, const std::string& path);

// Shows that this host can save under `folder`. It makes the folder, and in it a hidden file that
// is named after the node's incarnation. Returns the path of that file, for the caller to remove.
Result<std::string> LeaveMark(Disk& disk, const std::string& folder, uint64_t incarnation);

// Makes a draft under `folder` for the save lineage[0], and returns its path. Frees the job's
// earlier drafts, and those that a run of its lineage was writing when it died.
Result<std::string> BeginCheckpoint(Disk& disk, const std::string& folder,
                                    std::span<const SaveId> lineage);

struct Committed {
  Status pruning;  // An error here is worth a warning, but the new checkpoint stands.
};

// Checks that each shard file is there at its size, and writes the manifest. Then removes all but
// the last `keep` checkpoints of manifest.lineage and their bases, or none if `keep` is 0. Gives
// kUnavailable if one of manifest.bases has gone, so that a whole checkpoint is needed.
Result<Committed> CommitCheckpoint(Disk& disk, const std::string& draft, const Manifest& manifest,
                                   int keep);

// Frees the data of a save that failed. The draft's folder stays until the job's next save, so that
// its number is not used twice. A draft that got its manifest is whole, and stays as it is.
Status AbandonCheckpoint(Disk& disk, const std::string& draft);

// Makes a checkpoint outside any job, which no job prunes. `write` writes the data files, and
// enters them in the manifest.
Result<Checkpoint> WriteCheckpoint(Disk& disk, const std::string& folder, Manifest manifest,
                                   const std::function<Status(Checkpoint&)>& write);

}  // namespace gradwire::checkpoint
