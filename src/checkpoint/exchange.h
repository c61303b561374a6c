// Moving a model between a checkpoint and one safetensors file, which has TABLE.keys and
// TABLE.values for a sparse table, and TABLE.values alone, in one dimension, for a dense one.
#pragma once

#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// Verifies the checkpoint, then replaces `path` at one stroke.
Status Export(Disk& disk, const Checkpoint& checkpoint, const std::string& path);

// Commits a checkpoint of values-only tables, at step 0, as the newest under `folder`.
Result<Checkpoint> Import(Disk& disk, const std::string& path, const std::string& folder);

}  // namespace gradwire::checkpoint
