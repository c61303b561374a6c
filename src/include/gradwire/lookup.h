// A batch's embeddings, from the ids of its features to pooled rows, and its gradients back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "gradwire/reader.h"
#include "gradwire/table.h"

namespace gradwire {

// One feature's ids in a batch.
struct Feature {
  size_t table = 0;  // An index into the lookup's tables. Features may share one.
  SparseTable::Keys ids;
  std::optional<uint64_t> padding;  // This id is left out of its bag, and is not pulled.
};

enum class Pooling : uint8_t { kSum, kMean };

// How a feature's ids fall into bags. Each bag gives one row, which is zeros if the bag is empty.
// For rows without pooling, make each id a bag.
struct Bags {
  size_t count = 0;
  // Where each bag begins among the ids, from 0 on, and optionally where the last one ends. With no
  // offsets, the bags share all the ids equally.
  std::span<const int64_t> offsets;
  Pooling pooling = Pooling::kSum;
  std::span<const float> weights;  // A sum may have a factor for each id.
};

// A row for each bag of a feature. Row i begins at floats[i * stride], so that several features can
// lie side by side in one matrix.
template <typename Float>
struct BagRows {
  std::span<Float> floats;
  size_t stride = 0;
};

// Each distinct id of a table travels once. The worker pools in the order of the ids, so the bits
// depend on neither the servers nor the CPU. Arguments are read only during the call that takes
// them. One thread at a time may use a Lookup, and it may be destroyed while its pull is pending.
//
// A call gives kInvalidArgument for offsets or sizes that do not fit. Pool also gives any failure
// of the pull.
class Lookup {
 public:
  // Merges the repeated ids of each table. All tables must have been opened on `node`.
  static Result<Lookup> Merge(Node& node, std::span<const SparseTable> tables,
                              std::span<const Feature> features);
  // Merge and then Pull, except that the first tables' rows travel while the later ones are merged.
  static Result<Lookup> Start(Node& node, std::span<const SparseTable> tables,
                              std::span<const Feature> features);
  // For a reader's sparse tables. The rows are pulled in Pool, all from the same checkpoint.
  static Result<Lookup> Merge(const Reader& reader, std::span<const ReaderTable> tables,
                              std::span<const Feature> features);
  Lookup(Lookup&& other) noexcept;
  Lookup& operator=(Lookup&& other) noexcept;
  ~Lookup();

  // Begins to pull the rows, in place of any that were pulled before.
  void Pull();
  // Takes an entry of each argument for each feature, and fills a feature's `out` as soon as its
  // table's rows have come. Each Pool needs a Pull before it.
  Status Pool(std::span<const Bags> bags, std::span<const BagRows<float>> out);

  // The table's distinct ids, in the order of their first appearance.
  SparseTable::Keys keys(size_t table) const;
  // How often each of those occurs in the features, for TableBatch::Push.
  std::vector<uint32_t> Counts(size_t table) const;
  // Turns the gradients of the last Pool's results into a row for each of keys(table), to push.
  // `gradients` has an entry for each feature on that table, in their order.
  Status Reduce(size_t table, std::span<const BagRows<const float>> gradients,
                std::span<float> out) const;
  // For a feature that was pooled with weights, gives the gradient of each weight.
  Status ReduceToWeights(size_t feature, BagRows<const float> gradient, std::span<float> out) const;

 private:
  struct State;
  explicit Lookup(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace gradwire
