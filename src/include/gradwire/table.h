// Tables sharded over a job's servers. A table is a cheap handle that any of a worker's threads may
// use; its node must outlive it.
//
// Calls are retried through failovers, and writes are applied exactly once, in the order made. A
// pull sees the writes before it. Unless the table is synchronous, a pull that is retried or waits
// for another worker may also see writes that are made while it is pending. A write that spans
// partitions is not atomic: Status::outcome() says what a failed one did. Asynchronous calls are
// waited for with Node::Wait. A span that a call borrows is not touched once it has completed,
// and after a failure `out` may be partly written.
//
// A write that fails while nobody waits is still reported. It fails the next Save or Finish, and
// once its id has been dropped, the next write or Step.
//
// A call gives kInvalidArgument for a wrong size or a gradient that is not finite,
// kResourceExhausted for new rows past the table's cap, kDeadlineExceeded after `table_timeout`
// without progress, and the job's own failure once it has failed.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/message.h"
#include "gradwire/node.h"
#include "gradwire/status.h"
#include "gradwire/table_options.h"

namespace gradwire {

namespace internal {
struct OpenTable;
}

// The key for a text, or for any other bytes: XXH3's 64 bits with seed 0. It never changes.
uint64_t HashId(std::string_view bytes);

// What one server holds of a table, not counting backups.
struct TableUsage {
  NodeId server;
  uint64_t rows = 0;
  uint64_t bytes = 0;
};

class Table {
 public:
  const std::string& name() const;
  // Takes effect at once, or with the current step on a synchronous table.
  Status SetLearningRate(double lr) const;
  // The rate in use, which a restore or any worker may have changed. Asks a server.
  Result<double> LearningRate() const;
  // As the two calls above, for all of the optimizer's settings. Its kind and
  // initial_accumulator_value cannot change, nor whether dampening and lr_decay are 0. A custom
  // optimizer can change only its rate.
  RequestId TuneAsync(const Tuning& tuning, CallOptions options = {}) const;
  Result<Tuning> CurrentTuning() const;
  // Returns an entry, in rank order, for each server that is the primary of a partition.
  Result<std::vector<TableUsage>> Usage() const;

 protected:
  explicit Table(std::shared_ptr<internal::OpenTable> table) : table_(std::move(table)) {}
  const internal::OpenTable& table() const { return *table_; }

 private:
  friend struct internal::OpenTable;

  std::shared_ptr<internal::OpenTable> table_;
};

// Rows of `dim` floats under any 64-bit key. Keys may come in any order and repeat; values are
// laid out a row for each key. Keys, gradients and values are copied before a call returns; `out`
// is borrowed until it completes.
class SparseTable : public Table {
 public:
  using Keys = std::span<const uint64_t>;

  // Creates the table, or checks that it exists with these options; kFailedPrecondition shows any
  // difference. Blocks, but not for the other workers.
  static Result<SparseTable> Open(Node& node, std::string_view name, const SparseOptions& options);
  uint32_t dim() const;

  // An absent key reads as its initial value, and stays absent.
  Status Pull(Keys keys, std::span<float> out) const;
  RequestId PullAsync(Keys keys, std::span<float> out, CallOptions options = {}) const;
  // Gradients of a repeated key are summed.
  Status Push(Keys keys, std::span<const float> gradients) const;
  RequestId PushAsync(Keys keys, std::span<const float> gradients, CallOptions options = {}) const;
  // A push, then a pull, in one round trip. On a synchronous table it ends the step between them.
  Status PushPull(Keys keys, std::span<const float> gradients, std::span<float> out) const;
  RequestId PushPullAsync(Keys keys, std::span<const float> gradients, std::span<float> out,
                          CallOptions options = {}) const;
  // Writes values without the optimizer, at once even on a synchronous table. A repeated key takes
  // its last value.
  Status Set(Keys keys, std::span<const float> values) const;
  RequestId SetAsync(Keys keys, std::span<const float> values, CallOptions options = {}) const;
  // Removes rows with their optimizer state, at once even on a synchronous table.
  Status Erase(Keys keys) const;
  RequestId EraseAsync(Keys keys, CallOptions options = {}) const;
  // Has the rows count as just written, for expiry and for eviction. It changes no value, and
  // makes no row. On a synchronous table it takes effect once all workers have reached this step.
  Status Keep(Keys keys) const;
  RequestId KeepAsync(Keys keys, CallOptions options = {}) const;

  // On a synchronous table: shows gradients to the next Node::GradientNorm, and applies nothing.
  RequestId OfferAsync(Keys keys, std::span<const float> gradients, CallOptions options = {}) const;

  // A hash of all keys and values, as a pull would see them. The servers read the whole table.
  Result<uint64_t> Checksum() const;
  // Visits the rows in batches, on the calling thread, in no useful order. A row that exists
  // throughout is visited once. The spans last only until `visit` returns.
  Status Scan(const std::function<void(Keys keys, std::span<const float> values)>& visit) const;

 private:
  using Table::Table;
};

// A vector of `size` floats, always sent whole. A Buffer of floats is sent without a copy; a span
// is borrowed until the call completes, and copied only for ZeroMQ.
class DenseTable : public Table {
 public:
  // As SparseTable::Open.
  static Result<DenseTable> Open(Node& node, std::string_view name, const DenseOptions& options);
  // Takes the table with the options that it has, as after a restore. Gives kNotFound if there is
  // no dense table of that name.
  static Result<DenseTable> Find(Node& node, std::string_view name);
  uint64_t size() const;

  // These mean what they do on a SparseTable.
  Status Pull(std::span<float> out) const;
  RequestId PullAsync(std::span<float> out, CallOptions options = {}) const;
  Status Push(std::span<const float> gradient) const;
  Status Push(const Buffer& gradient) const;
  RequestId PushAsync(std::span<const float> gradient, CallOptions options = {}) const;
  RequestId PushAsync(const Buffer& gradient, CallOptions options = {}) const;
  Status PushPull(std::span<const float> gradient, std::span<float> out) const;
  RequestId PushPullAsync(std::span<const float> gradient, std::span<float> out,
                          CallOptions options = {}) const;
  RequestId PushPullAsync(const Buffer& gradient, std::span<float> out,
                          CallOptions options = {}) const;
  Status Set(std::span<const float> values) const;
  RequestId SetAsync(std::span<const float> values, CallOptions options = {}) const;
  RequestId OfferAsync(std::span<const float> gradient, CallOptions options = {}) const;
  // Sets the values that are not NaN. On a synchronous table that happens with the current step,
  // before its gradients, or in an earlier Save. Where workers differ, the lowest rank wins.
  RequestId EditAsync(std::span<const float> values, CallOptions options = {}) const;

 private:
  using Table::Table;
};

}  // namespace gradwire
