#include "store/spec.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "store/spec_fields.h"
#include "store/tuning.h"

namespace gradwire::store {
namespace {

template <typename... Parts>
Status BadOption(const Parts&... parts) {
  return Fail(Code::kInvalidArgument, parts...);
}

Status CheckName(std::string_view what, const std::string& name) {
  if (name.empty() || name.size() > limits::kNameBytes) {
    return BadOption(what, " has ", name.size(), " bytes; it takes 1 to ", limits::kNameBytes);
  }
  try {
    (void)nlohmann::json(name).dump();
  } catch (const nlohmann::json::type_error&) {
    return BadOption(what, " must be UTF-8 text");
  }
  return {};
}

template <typename Variant>
Status CheckNumbers(std::string_view option, const Variant& variant) {
  Status first;
  const auto check = [&]<typename T>(std::string_view name, const T& field, Range range) {
    if constexpr (std::is_same_v<T, double>) {
      if (first.ok()) first = CheckNumber(std::string(option).append(name), field, range);
    }
  };
  std::visit([&](const auto& choice) { ForEachField(choice, check); }, variant);
  return first;
}

Status CheckCustom(const CustomOptimizer& custom) {
  GW_RETURN_IF_ERROR(CheckName("optimizer.name", custom.name));
  if (custom.parameters.size() > limits::kOptimizerParameters) {
    return BadOption("optimizer.parameters has ", custom.parameters.size(),
                     " entries; the limit is ", limits::kOptimizerParameters);
  }
  for (const auto& [name, value] : custom.parameters) {
    GW_RETURN_IF_ERROR(CheckName("a name in optimizer.parameters", name));
    GW_RETURN_IF_ERROR(CheckNumber("optimizer parameter " + Quote(name), value, Range::kAny));
  }
  return {};
}

Status CheckOptimizer(const Optimizer& optimizer, bool dense) {
  GW_RETURN_IF_ERROR(CheckNumbers("optimizer.", optimizer));
  const auto* sgd = std::get_if<Sgd>(&optimizer);
  if (sgd != nullptr && sgd->nesterov && (sgd->momentum == 0 || sgd->dampening != 0)) {
    return BadOption("optimizer.nesterov needs a momentum above 0 and no dampening");
  }
  if (dense && std::holds_alternative<RowwiseAdagrad>(optimizer)) {
    return BadOption("a dense table has no rows for RowwiseAdagrad; use Adagrad");
  }
  const auto* custom = std::get_if<CustomOptimizer>(&optimizer);
  return custom == nullptr ? Status() : CheckCustom(*custom);
}

Status CheckShape(const Spec& spec) {
  if (spec.dense() && (spec.dense_size == 0 || spec.dense_size > limits::kDenseFloats)) {
    return BadOption("size is ", spec.dense_size, "; it takes 1 to ", limits::kDenseFloats);
  }
  const uint32_t most = spec.dense() ? Spec::kMaxChunkFloats : limits::kRowFloats;
  if (spec.options.dim == 0 || spec.options.dim > most) {
    return BadOption(spec.dense() ? "chunk_length" : "dim", " is ", spec.options.dim,
                     "; it takes 1 to ", most);
  }
  return {};
}

Status CheckOptions(const Spec& spec) {
  const SparseOptions& options = spec.options;
  GW_RETURN_IF_ERROR(CheckShape(spec));
  GW_RETURN_IF_ERROR(CheckOptimizer(options.optimizer, spec.dense()));
  GW_RETURN_IF_ERROR(CheckNumbers("init.", options.init));
  const auto* uniform = std::get_if<Uniform>(&options.init);
  if (uniform != nullptr && uniform->low > uniform->high) {
    return BadOption("init.low is ", uniform->low, "; it takes at most init.high, ", uniform->high);
  }
  if (static_cast<size_t>(options.wire) >= kWireNames.size()) {
    return BadOption("wire takes one of ", Join(kWireNames));
  }
  if (options.admit_after == 0) {
    return BadOption("admit_after is 0; it takes 1, which admits a row at once, or more");
  }
  if (options.evict_at_cap && options.max_bytes == 0) {
    return BadOption("evict_at_cap needs a cap: set max_bytes");
  }
  return {};
}

}  // namespace

Status CheckNumber(std::string_view name, double value, Range range) {
  // Arithmetic is in fp32, where these leave room to spare.
  constexpr double kLargest = 1e30;
  constexpr double kSmallest = 1e-30;
  const auto require = [&](bool holds, std::string_view takes) {
    return holds ? Status() : BadOption(name, " is ", value, "; it takes ", takes);
  };
  switch (range) {
    case Range::kNotNegative:
      return require(value >= 0 && value <= kLargest, "0 to 1e30");
    case Range::kPositive:
      return require(value >= kSmallest && value <= kLargest, "1e-30 to 1e30");
    case Range::kBelowOne:
      return require(value >= 0 && value < 1, "at least 0 and less than 1");
    case Range::kUpToOne:
      return require(value >= 0 && value <= 1, "0 to 1");
    case Range::kAny:
      break;
  }
  return require(value >= -kLargest && value <= kLargest, "-1e30 to 1e30");
}

Spec Spec::Sparse(std::string_view name, const SparseOptions& options) {
  Spec spec{.name = std::string(name), .id = HashBytes(name), .options = options};
  spec.options.seed = spec.seed();
  return spec;
}

Spec Spec::Dense(std::string_view name, const DenseOptions& options) {
  const uint64_t share = (options.size + kDenseChunks - 1) / kDenseChunks;
  const uint64_t rounded = (share + kChunkMultiple - 1) / kChunkMultiple * kChunkMultiple;
  const uint64_t length = std::clamp<uint64_t>(rounded, kMinChunkFloats, kMaxChunkFloats);
  Spec spec = Sparse(name, {.dim = static_cast<uint32_t>(length),
                            .optimizer = options.optimizer,
                            .init = options.init,
                            .seed = options.seed,
                            .consistency = options.consistency,
                            .wire = options.wire,
                            .check_finite = options.check_finite});
  spec.is_dense = true;
  spec.dense_size = options.size;
  return spec;
}

Status Spec::Validate() const {
  GW_RETURN_IF_ERROR(CheckName("a table's name", name));
  const Status status = CheckOptions(*this);
  return status.ok() ? status : status.WithContext("table " + Quote(name));
}

Result<Spec> Spec::OpenedAs(const Spec& opened, bool values_only) const {
  Spec result = opened;
  // `allowed` is this spec with each option that may differ taken from `opened`.
  Spec allowed = *this;
  if (values_only) {
    allowed.options = opened.options;
    allowed.options.dim = options.dim;
  } else {
    result.options.seed = seed();
    allowed.options.consistency = opened.options.consistency;
    allowed.options.wire = opened.options.wire;
    allowed.options.check_finite = opened.options.check_finite;
    if (options.max_bytes > 0 && opened.options.max_bytes > 0) {
      allowed.options.max_bytes = opened.options.max_bytes;
    }
    const auto take_rate = [&](auto& optimizer) {
      if constexpr (requires { optimizer.lr; }) optimizer.lr = opened.learning_rate();
    };
    std::visit(take_rate, allowed.options.optimizer);
  }
  const std::string difference = result.DifferenceFrom(allowed);
  if (difference.empty()) return result;
  return Fail(Code::kFailedPrecondition, "table ", Quote(opened.name),
              " is open with other options than the checkpoint has: ", difference);
}

bool Spec::averages() const {
  const auto* sync = std::get_if<Sync>(&options.consistency);
  return sync != nullptr && sync->average.value_or(!std::holds_alternative<Sum>(options.optimizer));
}

double Spec::learning_rate() const { return OptimizerSettings(options.optimizer).learning_rate(); }

uint32_t Spec::PartitionOf(uint64_t key, uint32_t partitions) const {
  if (!dense()) return PartitionOfKey(key, partitions);
  return static_cast<uint32_t>(((id % partitions) + (key % partitions)) % partitions);
}

}  // namespace gradwire::store
