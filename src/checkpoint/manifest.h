// What a checkpoint holds. docs/checkpoint-format.md describes the stored form.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/status.h"
#include "store/spec.h"
#include "store/tuning.h"

namespace gradwire::checkpoint {

struct SavedTable {
  store::Spec spec;
  store::OptimizerSettings settings = spec.options.optimizer;
  // An imported table has no state and no last steps, and its spec fixes only its name, its kind
  // and its dim or size. Its rows are to be Set into a table with any other options.
  bool values_only = false;
};

// What a file says of a table beside its rows, if those are only the ones that have changed.
struct TableChanges {
  uint64_t erased = 0;      // The number of erased keys in the file.
  uint64_t total_rows = 0;  // The rows that the partition has with these changes.
};

// The rows of every table in one partition.
struct ShardFile {
  // The table's rows in this partition, those that are only in the checkpoint's bases included.
  uint64_t TotalRows(const std::string& table) const;

  uint32_t partition = 0;
  std::string name;  // ShardFileName(partition)
  uint64_t bytes = 0;
  uint64_t checksum = 0;
  // By name, each table with rows or candidates in the file. A dense table counts written chunks.
  std::map<std::string, uint64_t> rows;
  // By name, each table of which the file has only the changes since the checkpoint's first base.
  std::map<std::string, TableChanges> changes;
};

// The named parts of one worker's state.
struct WorkerFile {
  uint32_t rank = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
};

// Names one save among those of all jobs.
struct SaveId {
  uint64_t run = 0;   // The job's random id.
  uint64_t save = 0;  // It grows with each of the job's saves.

  bool operator==(const SaveId&) const = default;
};

// An earlier checkpoint of the same series, which an incremental one is built on.
struct Base {
  uint32_t number = 0;
  SaveId save;
};

struct Manifest {
  std::optional<SaveId> id() const {
    return lineage.empty() ? std::nullopt : std::optional(lineage.front());
  }
  // The size of the data files.
  uint64_t bytes() const;
  uint64_t TotalRows(const std::string& table) const;  // The sum over all `shards`.

  uint64_t step = 0;  // The highest step of any worker.
  // The saving job's number of partitions, each in one file. If it is 0, any file may hold any key.
  uint32_t partitions = 0;
  std::vector<SavedTable> tables;
  std::vector<ShardFile> shards;
  std::vector<std::string> worker_states;  // By rank, each worker's state, which is any bytes.
  // This save first, then the checkpoint that its job restored, then that one's, and so on. It is
  // empty after an import and in version 1.
  std::vector<SaveId> lineage;
  // By rank, the steps of that worker that the checkpoint holds. A rank past the end has `step`.
  std::vector<uint64_t> worker_steps;
  std::vector<std::string> worker_ids;  // By rank, its node_id or "". Any bytes.
  // Synchronous steps that a table could not apply. The program was told of them, and went on.
  std::vector<uint64_t> incomplete_steps;
  std::vector<WorkerFile> worker_files;  // One for each worker with named parts, in rank order.
  std::vector<Base> bases;  // The newest comes first, and the last is whole. Empty if this one is.
  // The number of the checkpoint that was compacted into this one.
  std::optional<uint32_t> copy_of;
};

// A committed checkpoint.
struct Checkpoint {
  std::string PathOf(const ShardFile& shard) const { return folder + "/" + shard.name; }
  // The links of its chain are this checkpoint, at depth 0, and then its bases.
  size_t links() const { return 1 + bases.size(); }
  const Checkpoint& link(size_t depth) const { return depth == 0 ? *this : bases.at(depth - 1); }

  std::string folder;  // The checkpoint's own folder, inside the folder of its series.
  Manifest manifest;
  std::vector<Checkpoint> bases;  // ReadBases fills this in. They have no `bases` of their own.
};

std::string ShardFileName(uint32_t partition);
std::string WorkerFileName(uint32_t rank);

std::string EncodeManifest(const Manifest& manifest);
// Refuses text that is damaged (kDataLoss) or newer (kFailedPrecondition), naming `path`.
Result<Manifest> DecodeManifest(std::string_view text, const std::string& path);

}  // namespace gradwire::checkpoint
