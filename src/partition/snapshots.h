// A partition at one moment, for a new copy or for a checkpoint.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include "partition/op.h"
#include "partition/rows_codec.h"

namespace gradwire::ps {

// A partition as it was at one place in its log.
class PartitionSnapshot {
 public:
  explicit PartitionSnapshot(Buffer packed) : image(std::move(packed)) {}

  // Adds the table's rows, and its changes since the saves that it knows.
  void AddTable(store::Shard& shard);
  // Returns the next payload for Partition::LoadRows, or an empty one at the end.
  Buffer NextRows();

  Buffer image;  // An fb::PartitionImage.
  std::vector<Op> staged;

 private:
  std::optional<TableRows> NextBatch();

  // What is left to send. An entry whose `since` is 0 has all the rows of its table.
  std::deque<store::Changes> unsent_;
  uint64_t cursor_ = 0;  // The place in the first entry.
};

struct CapturedTable {
  // About how many bytes the table takes in its file.
  uint64_t Bytes(bool incremental) const;

  std::unique_ptr<store::Snapshot> whole;
  std::optional<store::Changes> changes;  // Those since the save that the capture was asked about.
};

// A partition's tables as they were at the step of a checkpoint.
using CapturedTables = std::vector<CapturedTable>;

// What every replica remembers of that moment.
struct Capture {
  uint64_t save = 0;
  Buffer description;  // An fb::Captured.
};

}  // namespace gradwire::ps
