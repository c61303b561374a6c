// Gives each save a number of its own, however many jobs share the folder.
//
// Making the entry's folder settles this on a disk, but on a bucket two hosts may both make it. So
// each leaves a mark there, and gives way if it then lists anything else. That is not enough for a
// mount such as rclone's, which answers from the listing that it took before the mark was written.
// It does read a file's contents afresh, so a claim is:
//
//   1. Write one's name in the number's bid, a hidden file beside the entries.
//   2. Make the entry and mark it. Any listing of the new folder is from after step 1.
//   3. Read the bid, and give way unless it still has one's name.
//
// Of two rivals, the first to bid passes step 3 only if it did so before the second had bid. Its
// mark was there by then, so the second gives way in step 2. Removing a bid is always safe.
#pragma once

#include <cstdint>
#include <string>

#include "base/disk.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

// Makes a marked draft under a number that no writer has been given before, so that a late writer
// cannot reach a later save. Returns its path.
Result<std::string> ClaimNumber(Disk& disk, const std::string& folder, uint64_t run);

}  // namespace gradwire::checkpoint
