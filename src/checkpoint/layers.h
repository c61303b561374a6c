// Where the rows of one partition lie in a chain of checkpoints. Each link that has only a table's
// changes is a layer over the one before it, down to a link that has the whole table.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "checkpoint/shard_layout.h"

namespace gradwire::checkpoint {

struct Layer {
  std::string path;
  StoredTable stored;
  // By place in the file: whether a newer layer has replaced or erased it. The newest has no flags.
  std::vector<bool> stale_rows;
  std::vector<bool> stale_candidates;
};

struct TableLayers {
  const SavedTable* saved;    // Points into the checkpoint's manifest.
  std::vector<Layer> layers;  // The newest comes first.
  uint64_t rows = 0;          // Those that are not stale.
};

// How many links to read for a table, from the newest on. With 0, the table is left out.
using LinksFor = std::function<size_t(const SavedTable&)>;

// Checks every byte of the files that hold manifest.shards[shard], and everything that a
// ShardReader could refuse. Errors name the file. It holds the keys of the changes for a while.
Result<std::vector<TableLayers>> OpenLayers(Disk& disk, const Checkpoint& checkpoint, size_t shard,
                                            const LinksFor& links_for = {});

// Makes those checks on one file of one link.
Status VerifyShard(Disk& disk, const Checkpoint& link, const ShardFile& shard);

}  // namespace gradwire::checkpoint
