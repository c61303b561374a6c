// The file with the named parts of one worker's state.
#pragma once

#include <cstdint>
#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/node.h"

namespace gradwire::checkpoint {

// Syncs the file but not its folder.
Result<WorkerFile> WriteWorkerFile(Disk& disk, const std::string& draft, uint32_t rank,
                                   const StateParts& parts);
// Checks every byte. Errors name the file.
Result<StateParts> ReadWorkerFile(Disk& disk, const Checkpoint& checkpoint, const WorkerFile& file);

}  // namespace gradwire::checkpoint
