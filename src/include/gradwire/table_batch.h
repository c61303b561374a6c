// Pulls and pushes on any number of tables, made as one call.
#pragma once

#include <span>
#include <vector>

#include "gradwire/table.h"

namespace gradwire {

// The tables may be sparse or dense, and of any widths and optimizers. Each lane of a server gets
// its share of all of them in one request, or in as few as hold it at about 1 MiB each.
//
// Every entry means what the table's own call does, and they take effect in the order added. If one
// has a wrong size or a gradient that is not finite, nothing is sent. After any other failure,
// Status::outcome() says whether some of the pushes were applied.
//
// Adding an entry only notes its spans. A run copies keys and sparse gradients before it returns,
// and borrows dense gradients and outputs until it completes. An output must not overlap any other
// span of the batch. A batch may be run again.
class TableBatch {
 public:
  // All tables must have been opened on `node`.
  explicit TableBatch(Node& node) : node_(&node) {}

  void Pull(const SparseTable& table, SparseTable::Keys keys, std::span<float> out);
  void Pull(const DenseTable& table, std::span<float> out);
  // If the caller has merged repeated keys, `counts` says how often each occurred. Only a table
  // that evicts by frequency needs that.
  void Push(const SparseTable& table, SparseTable::Keys keys, std::span<const float> gradients,
            std::span<const uint32_t> counts = {});
  void Push(const DenseTable& table, std::span<const float> gradient);

  Status Run() const;
  RequestId RunAsync(CallOptions options = {}) const;

 private:
  friend class Lookup;

  struct Entry {
    Table table;
    bool pushes;
    SparseTable::Keys keys;
    std::span<const float> gradients;
    std::span<float> out;
    std::span<const uint32_t> counts;
    bool distinct = false;  // No key repeats.
  };

  Node* node_;
  std::vector<Entry> entries_;
};

}  // namespace gradwire
