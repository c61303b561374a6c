// Writing the file of one partition. It takes a few MiB, whatever the size of the file.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"
#include "store/shard.h"

namespace gradwire::checkpoint {

struct TableToWrite {
  const store::Snapshot* whole;
  // If this is set, only these changes are written. They must be those since the checkpoint's base.
  const store::Changes* changes = nullptr;
};

// Syncs the file but not its folder. A host that does not see `draft` is told that the folder is
// not shared.
Result<ShardFile> WriteShard(Disk& disk, const std::string& draft, uint32_t partition,
                             std::span<const TableToWrite> tables);

}  // namespace gradwire::checkpoint
