#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "checkpoint/layers.h"
#include "store/shard.h"

namespace gradwire::checkpoint {

// Gives each row of some tables once, as its newest layer has it, in batches of about 1 MiB. They
// are those that Shard::Load takes or, for a values-only table, Shard::LoadValues. A dense batch is
// one chunk of the saved spec. With a `column` other than kAll, there are no candidates.
class ShardReader {
 public:
  struct Batch {
    const SavedTable* table;
    store::RowBatch rows;
  };

  ShardReader(Disk& disk, std::vector<TableLayers> tables,
              store::Column column = store::Column::kAll)
      : disk_(disk), tables_(std::move(tables)), column_(column) {}

  // The next batch, or nothing at the end. A reader that has failed is of no more use.
  Result<std::optional<Batch>> Next();
  // Calls `visit` for each batch that is left, and stops at the first error.
  Status ForEach(const std::function<Status(Batch&)>& visit);

 private:
  // How much of the current layer has been read.
  struct Progress {
    uint64_t rows = 0;
    uint64_t candidates = 0;
    uint64_t state_floats = 0;  // Counted only for a dense table, whose chunks may differ in it.
  };

  Status Open(const std::string& path);
  Status ReadChunk(const store::Spec& spec, const Layer& layer, store::RowBatch& batch);
  Status ReadRows(const store::Spec& spec, const Layer& layer, store::RowBatch& batch);
  Status ReadCandidates(const Layer& layer, store::RowBatch& batch);

  Disk& disk_;
  std::vector<TableLayers> tables_;
  store::Column column_;
  size_t table_ = 0;  // The indexes of the current table, and of its current layer.
  size_t layer_ = 0;
  Progress done_;
  std::string path_;
  std::unique_ptr<ReadableFile> file_;  // The file at path_.
};

}  // namespace gradwire::checkpoint
