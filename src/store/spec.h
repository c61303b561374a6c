#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/status.h"
#include "gradwire/table_options.h"

namespace gradwire::store {

// A table's name and options. A dense table is stored as rows too: its chunks, keyed by index.
struct Spec {
  // A dense table is cut into kDenseChunks chunks, unless their length would leave these bounds.
  static constexpr uint32_t kDenseChunks = 4;
  static constexpr uint32_t kMinChunkFloats = 1024;
  static constexpr uint32_t kMaxChunkFloats = 131072;
  static constexpr uint32_t kChunkMultiple = 16;  // One cache line.

  // Sparse and Dense fill in `options.seed`, from the name if no seed is given.
  static Spec Sparse(std::string_view name, const SparseOptions& options);
  static Spec Dense(std::string_view name, const DenseOptions& options);
  // Reads what ToJson wrote in this release or an earlier one, and validates it. An option that
  // the text lacks has its default.
  static Result<Spec> FromJson(std::string_view json);

  // An error names the option that is out of range, and the values that it takes.
  Status Validate() const;
  // The form in which a spec travels and is stored. Equal specs give equal text.
  std::string ToJson() const;
  // Returns text such as "dim is 8 here and 16 there", or nothing if the specs are equal.
  // A shape changes nothing that a table does, so it is not compared.
  std::string DifferenceFrom(const Spec& other) const;
  // Returns what this saved spec becomes when a program opens the restored table with `opened`:
  // `opened` with the saved seed, or `opened` itself if only values were saved, as by an import.
  // Fails with kFailedPrecondition, showing the difference, if the rows' meaning would change.
  Result<Spec> OpenedAs(const Spec& opened, bool values_only) const;

  bool dense() const { return is_dense; }
  uint64_t seed() const { return options.seed.value_or(id); }
  bool admits() const { return options.admit_after > 1; }
  bool evicts() const { return expires() || options.evict_at_cap; }
  bool expires() const { return options.evict_idle_steps > 0 || expires_by_time(); }
  bool expires_by_time() const { return options.evict_idle_time.count() > 0; }
  uint64_t idle_milliseconds() const { return options.evict_idle_time.count(); }
  bool counts_uses() const { return options.evict_by == EvictBy::kFrequency; }
  bool keeps_halves() const { return options.storage != FloatType::kFloat32; }
  // The room that the values of a sparse row take in memory, counted in floats.
  size_t stored_floats() const { return keeps_halves() ? (options.dim + 1) / 2 : options.dim; }
  float largest_value() const;  // That the storage can hold.
  // Whether a cap erases the oldest rows or candidates, so that the order of writes must be kept.
  bool orders_writes() const { return options.evict_at_cap || (admits() && options.max_bytes > 0); }
  bool synchronous() const { return std::holds_alternative<Sync>(options.consistency); }
  // Whether a synchronous step divides by the number of workers.
  bool averages() const;
  // The optimizer's first learning rate; 0 for Sum and Assign.
  double learning_rate() const;
  // The size and the shape that users see: those of a whole dense table, or of one sparse row.
  uint64_t floats() const { return dense() ? dense_size : options.dim; }
  std::vector<uint64_t> ShapeOfFloats() const { return shape.value_or(std::vector{floats()}); }
  uint64_t chunks() const { return (dense_size + options.dim - 1) / options.dim; }
  // The floats in one row: `dim`, except in a dense table's last chunk.
  uint32_t Width(uint64_t key) const {
    const bool last = dense() && key + 1 == chunks();
    return last ? static_cast<uint32_t>(dense_size - key * options.dim) : options.dim;
  }
  // Consecutive chunks go to consecutive partitions, starting from one that the name picks.
  uint32_t PartitionOf(uint64_t key, uint32_t partitions) const;

  std::string name;
  uint64_t id = 0;  // HashBytes(name)
  bool is_dense = false;
  uint64_t dense_size = 0;
  std::optional<std::vector<uint64_t>> shape;
  SparseOptions options;  // For a dense table, `dim` is the length of a chunk.
  // How often the name had been dropped when a worker opened the table. ToJson leaves this out.
  uint32_t drops = 0;
};

}  // namespace gradwire::store
