#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <variant>
#include <vector>

#include "gradwire/optimizer.h"

namespace gradwire {

// A row's first value depends only on the table's seed and the row's key. A table that is given no
// seed takes one from its name. A restored table keeps the seed that it was saved with.
struct Zeros {};
struct Constant {
  double value = 0;
};
struct Uniform {
  double low = 0;
  double high = 1;
};
struct Normal {
  double mean = 0;
  double std = 1;
};
using Initializer = std::variant<Zeros, Constant, Uniform, Normal>;

// A push is applied when it arrives, and a pull sees the same worker's earlier pushes.
struct Async {};
// As Async, and a pull at step t also waits for every worker's pushes up to step t - steps - 1.
struct BoundedStaleness {
  uint32_t steps = 1;
};
// A step's gradients are summed in rank order and applied once, when the worker's whole group has
// ended that step. A pull returns exactly the state after the step before.
struct Sync {
  // Divide by the number of workers in the step. Default: yes, except on a Sum table.
  std::optional<bool> average;
};
using Consistency = std::variant<Async, BoundedStaleness, Sync>;

enum class FloatType : uint8_t { kFloat32, kFloat16, kBFloat16 };
// How gradients and pulled values travel. Set and Scan always send fp32.
using WireType = FloatType;

// Which rows a cap erases first: those written longest ago, or those that are used least.
enum class EvictBy : uint8_t { kAge, kFrequency };

// All workers must open a table with the same options.
struct SparseOptions {
  uint32_t dim = 1;  // Floats in a row.
  Optimizer optimizer;
  Initializer init;
  std::optional<uint64_t> seed;
  Consistency consistency;
  WireType wire = WireType::kFloat32;
  bool check_finite = true;  // Refuse a push that holds a NaN or an infinity.

  uint32_t admit_after = 1;          // The push that creates a row; earlier ones are only counted.
  uint64_t evict_idle_steps = 0;     // Erase rows not pushed for this many steps. 0: never.
  uint64_t max_bytes = 0;            // For one copy of the table, over all servers. 0: no cap.
  bool evict_at_cap = false;         // Make room by erasing rows.
  EvictBy evict_by = EvictBy::kAge;  // kFrequency also turns on evict_at_cap.
  // Erase rows not pushed for this long, counting only the time in which the job runs. 0: never.
  std::chrono::milliseconds evict_idle_time{};

  // How values are kept. Optimizer state and arithmetic are fp32, and updates round at random.
  FloatType storage = FloatType::kFloat32;
};

struct DenseOptions {
  uint64_t size = 0;  // Floats in the table.
  Optimizer optimizer;
  Initializer init;
  std::optional<uint64_t> seed;
  Consistency consistency;
  WireType wire = WireType::kFloat32;
  bool check_finite = true;

  // The shape of the tensor that the floats stand for, which exports and readers give them.
  std::optional<std::vector<uint64_t>> shape;
};

}  // namespace gradwire
