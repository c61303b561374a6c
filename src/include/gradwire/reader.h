// Reading a model from outside its job: from the servers while it trains, or from its checkpoints.
//
// A Reader and its tables are cheap handles that any thread may use. Every call blocks.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/node.h"
#include "gradwire/status.h"

namespace gradwire {

namespace internal {
class ModelSource;
struct SourceTable;
}  // namespace internal

// A call gives kInvalidArgument for a wrong size or kind, and kNotFound once the table has gone.
class ReaderTable {
 public:
  using Keys = std::span<const uint64_t>;
  using Visitor = std::function<void(Keys keys, std::span<const float> values)>;

  const TableInfo& info() const;
  // That of a dense table, or of one row of a sparse one.
  std::vector<uint64_t> shape() const;

  // For a sparse table. An absent key reads as its initial value.
  Status Pull(Keys keys, std::span<float> out) const;
  // For a dense table.
  Status Pull(std::span<float> out) const { return Pull({}, out); }
  // As SparseTable::Scan. All the rows of a scan of checkpoints come from the same one.
  Status Scan(const Visitor& visit) const;

 private:
  friend class Reader;
  explicit ReaderTable(std::shared_ptr<const internal::SourceTable> table)
      : table_(std::move(table)) {}

  std::shared_ptr<const internal::SourceTable> table_;
};

struct ReaderPull {
  ReaderTable table;
  ReaderTable::Keys keys;  // Empty for a dense table.
  std::span<float> out;
};

struct CheckpointOptions {
  bool follow = false;  // A thread of the reader's moves it to each newer checkpoint.
  Duration wait{};      // How long to wait for the folder's first checkpoint.
  LogSink log_sink;     // These two are as in Config.
  std::function<bool()> interrupted;
};

struct CheckpointInfo {
  std::string folder;  // The checkpoint's own.
  uint64_t step = 0;
  uint64_t moves = 0;  // How often the reader has gone from one checkpoint to another.
};

class Reader {
 public:
  // Reads a running job, which neither counts nor waits for the reader. Of the settings it uses
  // `scheduler`, `secret_file`, which may be read-only, and the time limits. It waits for the job
  // to start. Calls are retried through failovers, and give kFailedPrecondition once the job has
  // ended. Each row, and each chunk of a dense table, is as some write or synchronous step left it.
  static Result<Reader> Attach(const Config& config);
  // Loads the values of the newest checkpoint under `folder` into memory, or gives kNotFound.
  static Result<Reader> OpenCheckpoint(const std::string& folder,
                                       const CheckpointOptions& options = {});

  // Sorted by name.
  Result<std::vector<TableInfo>> Tables() const;
  Result<ReaderTable> Table(std::string_view name) const;
  // Pulls any number of this reader's tables at once. They all come from the same checkpoint.
  Status Pull(std::span<const ReaderPull> pulls) const;
  // The named parts of the state of the first worker that has some.
  Result<StateParts> Parts() const;

  // What the reader holds now. An attached reader has none.
  std::optional<CheckpointInfo> checkpoint() const;
  // Moves to the newest checkpoint now, and says whether that was another. After a failure the
  // reader stays where it was. A thread that holds a pin gets kFailedPrecondition.
  Result<bool> Refresh() const;
  // The reader stays at its checkpoint for as long as the result, or a copy of it, lives.
  [[nodiscard]] std::shared_ptr<void> Pin() const;

  // Frees the rows or the connections, and fails later calls. The last handle's end does so too.
  void Close() const;

 private:
  explicit Reader(std::shared_ptr<internal::ModelSource> source) : source_(std::move(source)) {}

  std::shared_ptr<internal::ModelSource> source_;
};

}  // namespace gradwire
