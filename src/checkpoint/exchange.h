// Moving a model between a checkpoint and one safetensors file, which has TABLE.keys and
// TABLE.values for a sparse table, and TABLE.values alone, in its shape, for a dense one.
#pragma once

#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// The file's metadata has these two for each table: "sparse" or "dense", and its initializer with
// its seed, as JSON.
inline constexpr const char* kKindSuffix = ".kind";
inline constexpr const char* kInitSuffix = ".init";

// Verifies the checkpoint, then replaces `path` atomically. A new file on a mount that cannot
// rename is written under its own name.
Status Export(Disk& disk, const Checkpoint& checkpoint, const std::string& path);

// Commits a checkpoint of values-only tables, at step 0, as the newest under `folder`. A tensor of
// any other name becomes the table of that name. A matrix without keys is a sparse table whose keys
// are the row numbers, unless the metadata says that it is dense. Repeated keys, and values that
// are not finite as F32, are refused before anything is written. It holds the keys of one table in
// memory at a time, and streams the values.
Result<Checkpoint> Import(Disk& disk, const std::string& path, const std::string& folder);

}  // namespace gradwire::checkpoint
