#include "store/spec.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>

#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "store/halves.h"
#include "store/spec_fields.h"
#include "store/tuning.h"

namespace gradwire::store {
namespace {

using Json = nlohmann::json;

template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return Fail(Code::kInvalidArgument, parts...);
}

Status CheckName(std::string_view what, const std::string& name) {
  if (name.empty() || name.size() > limits::kNameBytes) {
    return Invalid(what, " has ", name.size(), " bytes; it takes 1 to ", limits::kNameBytes);
  }
  try {
    (void)Json(name).dump();
  } catch (const Json::type_error&) {
    return Invalid(what, " must be UTF-8 text");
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
    return Invalid("optimizer.parameters has ", custom.parameters.size(), " entries; the limit is ",
                   limits::kOptimizerParameters);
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
    return Invalid("optimizer.nesterov needs a momentum above 0 and no dampening");
  }
  if (dense && std::holds_alternative<RowwiseAdagrad>(optimizer)) {
    return Invalid("a dense table has no rows for RowwiseAdagrad; use Adagrad");
  }
  const auto* custom = std::get_if<CustomOptimizer>(&optimizer);
  return custom == nullptr ? Status() : CheckCustom(*custom);
}

Status CheckShape(const std::vector<uint64_t>& shape, uint64_t size) {
  uint64_t floats = 1;
  bool fits = shape.size() <= limits::kShapeDimensions;
  for (const uint64_t extent : shape) fits &= !__builtin_mul_overflow(floats, extent, &floats);
  if (fits && floats == size) return {};
  return Invalid("shape is [", Join(shape), "]; it takes at most ", limits::kShapeDimensions,
                 " numbers whose product is the size, ", size);
}

// No initial value is larger than this. The generator draws at most 7 deviations from the mean.
double LargestInitial(const Initializer& init) {
  if (const auto* constant = std::get_if<Constant>(&init)) return std::abs(constant->value);
  if (const auto* uniform = std::get_if<Uniform>(&init))
    return std::max(-uniform->low, uniform->high);
  const auto* normal = std::get_if<Normal>(&init);
  return normal == nullptr ? 0 : std::abs(normal->mean) + (7 * normal->std);
}

Status CheckRetention(const Spec& spec) {
  const SparseOptions& options = spec.options;
  if (options.admit_after == 0) {
    return Invalid("admit_after is 0; it takes 1, which admits a row at once, or more");
  }
  if (static_cast<size_t>(options.evict_by) >= kEvictByNames.size()) {
    return Invalid("evict_by takes one of ", Join(kEvictByNames));
  }
  if (options.evict_at_cap && options.max_bytes == 0) {
    return Invalid(spec.counts_uses() ? "evict_by" : "evict_at_cap", " needs a cap: set max_bytes");
  }
  if (options.evict_idle_time.count() < 0 || options.evict_idle_time > limits::kIdleTime) {
    return Invalid("evict_idle_time is ", options.evict_idle_time.count(),
                   " ms; it takes 0, which never expires a row, up to 100 years");
  }
  return {};
}

Status CheckOptions(const Spec& spec) {
  const SparseOptions& options = spec.options;
  if (spec.dense() && (spec.dense_size == 0 || spec.dense_size > limits::kDenseFloats)) {
    return Invalid("size is ", spec.dense_size, "; it takes 1 to ", limits::kDenseFloats);
  }
  if (spec.shape) GW_RETURN_IF_ERROR(CheckShape(*spec.shape, spec.dense_size));
  const uint32_t most = spec.dense() ? Spec::kMaxChunkFloats : limits::kRowFloats;
  if (options.dim == 0 || options.dim > most) {
    return Invalid(spec.dense() ? "chunk_length" : "dim", " is ", options.dim, "; it takes 1 to ",
                   most);
  }
  GW_RETURN_IF_ERROR(CheckOptimizer(options.optimizer, spec.dense()));
  GW_RETURN_IF_ERROR(CheckNumbers("init.", options.init));
  const auto* uniform = std::get_if<Uniform>(&options.init);
  if (uniform != nullptr && uniform->low > uniform->high) {
    return Invalid("init.low is ", uniform->low, "; it takes at most init.high, ", uniform->high);
  }
  if (static_cast<size_t>(std::max(options.wire, options.storage)) >= kFloatNames.size()) {
    return Invalid("wire and storage take one of ", Join(kFloatNames));
  }
  if (LargestInitial(options.init) > spec.largest_value()) {
    return Invalid("init gives values up to ", LargestInitial(options.init),
                   ", and the storage ends at ", spec.largest_value());
  }
  return CheckRetention(spec);
}

// The stored form of a spec.

// Calls visit(name, field) for each plain option that the spec's kind of table has.
template <typename SomeSpec, typename Visit>
void ForEachOption(SomeSpec& spec, Visit visit) {
  visit("seed", spec.options.seed);
  visit("wire", spec.options.wire);
  visit("check_finite", spec.options.check_finite);
  if (spec.dense()) {
    visit("size", spec.dense_size);
    visit("chunk_length", spec.options.dim);
    return;
  }
  visit("dim", spec.options.dim);
  visit("admit_after", spec.options.admit_after);
  visit("evict_idle_steps", spec.options.evict_idle_steps);
  visit("max_bytes", spec.options.max_bytes);
  visit("evict_at_cap", spec.options.evict_at_cap);
  visit("evict_by", spec.options.evict_by);
  visit("evict_idle_time", spec.options.evict_idle_time);
  visit("storage", spec.options.storage);
}

std::span<const std::string_view> NamesOf(FloatType /*type*/) { return kFloatNames; }
std::span<const std::string_view> NamesOf(EvictBy /*order*/) { return kEvictByNames; }

template <typename T>
Json FieldToJson(const T& field) {
  if constexpr (std::is_enum_v<T>) {
    return NamesOf(field)[static_cast<size_t>(field) % NamesOf(field).size()];
  } else {
    return field;
  }
}
Json FieldToJson(std::chrono::milliseconds field) {
  return std::chrono::duration<double>(field).count();
}
Json FieldToJson(double field) { return field + 0.0; }  // Turns -0 into 0, so both print alike.
template <typename T>
Json FieldToJson(const std::optional<T>& field) {
  return field.value_or(T{});
}

// A value that a field cannot hold leaves it with another, which SpecFromJson then notices.
template <typename T>
void ReadField(const Json& json, T& field) {
  if constexpr (requires { field.has_value(); }) {
    ReadField(json, field.emplace());
  } else if constexpr (std::is_enum_v<T>) {
    const auto names = NamesOf(field);
    field = static_cast<T>(std::ranges::find(names, json.get_ref<const std::string&>()) -
                           names.begin());
  } else if constexpr (std::is_same_v<T, std::chrono::milliseconds>) {
    field = T(std::llround(std::clamp(json.get<double>() * 1000, -1.0, 1e18)));
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    // get<T>() would cast a number of any sign and size.
    const uint64_t number = json.is_number_unsigned() ? json.get<uint64_t>() : 0;
    field = static_cast<T>(number);
  } else {
    json.get_to(field);
  }
}

// A stored spec lacks the options that later releases have added.
void ReadIfThere(const Json& object, const char* name, auto& field) {
  if (object.contains(name)) ReadField(object.at(name), field);
}

// Whether `all` has every option of `some`, with the same value.
bool Includes(const Json& all, const Json& some) {
  if (!all.is_object() || !some.is_object()) return all == some;
  return std::ranges::all_of(some.get_ref<const Json::object_t&>(), [&](const auto& option) {
    return all.contains(option.first) && Includes(all.at(option.first), option.second);
  });
}

template <typename Variant>
Json ChoiceToJson(const Variant& variant, std::span<const std::string_view> names) {
  Json json = {{"type", names[variant.index()]}};
  const auto write = [&](const char* name, const auto& field, Range) {
    json[name] = FieldToJson(field);
  };
  std::visit([&](const auto& choice) { ForEachField(choice, write); }, variant);
  return json;
}

Result<size_t> IndexOfName(const Json& json, std::span<const std::string_view> names) {
  const auto& name = json.get_ref<const std::string&>();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  return Invalid("a table's spec has ", Quote(name), " where it takes one of ", Join(names));
}

template <typename... Choices>
Status ReadChoice(const Json& json, std::span<const std::string_view> names,
                  std::variant<Choices...>& variant) {
  GW_ASSIGN(const size_t index, IndexOfName(json.at("type"), names));
  variant = std::array<std::variant<Choices...>, sizeof...(Choices)>{Choices{}...}[index];
  const auto read = [&](const char* name, auto& field, Range) { ReadIfThere(json, name, field); };
  std::visit([&](auto& choice) { ForEachField(choice, read); }, variant);
  return {};
}

Json SpecToJson(const Spec& spec) {
  const SparseOptions& options = spec.options;
  const Consistency consistency = spec.synchronous() ? Sync{spec.averages()} : options.consistency;
  Json json = {{"name", spec.name},
               {"kind", spec.dense() ? "dense" : "sparse"},
               {"optimizer", ChoiceToJson(options.optimizer, kOptimizerNames)},
               {"init", ChoiceToJson(options.init, kInitializerNames)},
               {"consistency", ChoiceToJson(consistency, kConsistencyNames)}};
  ForEachOption(spec,
                [&](const char* name, const auto& field) { json[name] = FieldToJson(field); });
  if (spec.shape) json["shape"] = *spec.shape;
  return json;
}

Result<Spec> SpecFromJson(const Json& json) {
  Spec spec = Spec::Sparse(json.at("name").get<std::string>(), {});
  spec.is_dense = json.at("kind") == "dense";
  SparseOptions& options = spec.options;
  options.dim = 0;  // It has no default, so Validate refuses a spec without it.
  ForEachOption(spec, [&](const char* name, auto& field) { ReadIfThere(json, name, field); });
  if (spec.dense()) ReadIfThere(json, "shape", spec.shape);
  GW_RETURN_IF_ERROR(ReadChoice(json.at("optimizer"), kOptimizerNames, options.optimizer));
  GW_RETURN_IF_ERROR(ReadChoice(json.at("init"), kInitializerNames, options.init));
  GW_RETURN_IF_ERROR(ReadChoice(json.at("consistency"), kConsistencyNames, options.consistency));
  options.evict_at_cap |= spec.counts_uses();
  GW_RETURN_IF_ERROR(spec.Validate());
  if (!Includes(SpecToJson(spec), json)) {
    return Invalid("the spec of table ", Quote(spec.name),
                   " has an option or a value that this version of Gradwire does not know");
  }
  return spec;
}

std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Status CheckNumber(std::string_view name, double value, Range range) {
  // The optimizers compute in fp32, whose range these bounds lie well inside.
  constexpr double kLargest = 1e30;
  constexpr double kSmallest = 1e-30;
  const auto require = [&](bool holds, std::string_view takes) {
    return holds ? Status() : Invalid(name, " is ", value, "; it takes ", takes);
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
  spec.options.evict_at_cap |= spec.counts_uses();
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
  spec.shape = options.shape;
  return spec;
}

Result<Spec> Spec::FromJson(std::string_view json) {
  if (json.size() > limits::kValueBytes) {
    return Invalid("a table's spec has ", json.size(), " bytes; the limit is ",
                   limits::kValueBytes);
  }
  try {
    return SpecFromJson(Json::parse(json));
  } catch (const Json::exception& error) {
    return Invalid("a table's spec is malformed: ", Quote(error.what()));
  }
}

Status Spec::Validate() const {
  GW_RETURN_IF_ERROR(CheckName("a table's name", name));
  const Status status = CheckOptions(*this);
  return status.ok() ? status : status.WithContext("table " + Quote(name));
}

std::string Spec::ToJson() const { return TextOf(SpecToJson(*this)); }

std::string Spec::DifferenceFrom(const Spec& other) const {
  std::string text;
  const auto compare = [&](const std::string& option, const Json& here, const Json& there) {
    if (here == there) return;
    text += StrCat(text.empty() ? "" : "; ", option, " is ", TextOf(here), " here and ",
                   TextOf(there), " there");
  };
  const Json mine = SpecToJson(*this);
  const Json theirs = SpecToJson(other);
  for (const auto& [option, here] : mine.items()) {
    // If only one has the option, the kinds differ, and "kind" reports that.
    if (!theirs.contains(option) || option == "shape") continue;
    const Json& there = theirs.at(option);
    if (!here.is_object()) {
      compare(option, here, there);
    } else if (here.at("type") != there.at("type")) {
      compare(option, here.at("type"), there.at("type"));
    } else {
      for (const auto& [field, value] : here.items()) {
        compare(StrCat(option, ".", field), value, there.at(field));
      }
    }
  }
  return text;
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
    allowed.options.admit_after = opened.options.admit_after;
    allowed.options.evict_idle_steps = opened.options.evict_idle_steps;
    allowed.options.max_bytes = opened.options.max_bytes;
    allowed.options.evict_at_cap = opened.options.evict_at_cap;
    allowed.options.evict_by = opened.options.evict_by;
    allowed.options.evict_idle_time = opened.options.evict_idle_time;
    allowed.options.storage = opened.options.storage;
    const auto take_rate = [&](auto& optimizer) {
      if constexpr (requires { optimizer.lr; }) optimizer.lr = opened.learning_rate();
    };
    std::visit(take_rate, allowed.options.optimizer);
  }
  const std::string difference = result.DifferenceFrom(allowed);
  if (!result.shape) result.shape = shape;
  if (difference.empty()) return result;
  return Fail(Code::kFailedPrecondition, "table ", Quote(opened.name),
              " is open with other options than the checkpoint has: ", difference,
              ". To begin a new run from the saved values, call job.warm_start (Node::WarmStart) "
              "in place of the restore");
}

float Spec::largest_value() const {
  if (options.storage == FloatType::kFloat16) return Float16::kLargest;
  return keeps_halves() ? BFloat16::kLargest : std::numeric_limits<float>::max();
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
