// The stored form of a Spec.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/limits.h"
#include "base/text.h"
#include "store/spec.h"
#include "store/spec_fields.h"

namespace gradwire::store {
namespace {

using Json = nlohmann::json;

// Calls visit(name, field) for each plain option that the spec's kind of table has.
template <typename SomeSpec, typename Visit>
void ForEachOption(SomeSpec& spec, Visit visit) {
  visit("seed", spec.options.seed);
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
}

template <typename T>
Json FieldToJson(const T& field) {
  return field;
}
Json FieldToJson(double field) { return field + 0.0; }  // Makes one text of 0 and -0.
template <typename T>
Json FieldToJson(const std::optional<T>& field) {
  return field.value_or(T{});
}

template <typename T>
void ReadField(const Json& json, T& field) {
  if constexpr (requires { field.has_value(); }) {
    ReadField(json, field.emplace());
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    // get<T>() would cast a number of any sign and size.
    const uint64_t number = json.is_number_unsigned() ? json.get<uint64_t>() : 0;
    field = static_cast<T>(number);
  } else {
    json.get_to(field);
  }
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
  return Fail(Code::kInvalidArgument, "a table's spec has ", Quote(name), " where it takes one of ",
              Join(names));
}

template <typename... Choices>
Status ReadChoice(const Json& json, std::span<const std::string_view> names,
                  std::variant<Choices...>& variant) {
  const auto index = IndexOfName(json.at("type"), names);
  GW_RETURN_IF_ERROR(index);
  variant = std::array<std::variant<Choices...>, sizeof...(Choices)>{Choices{}...}[*index];
  const auto read = [&](const char* name, auto& field, Range) { ReadField(json.at(name), field); };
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
               {"consistency", ChoiceToJson(consistency, kConsistencyNames)},
               {"wire", kWireNames[static_cast<size_t>(options.wire) % kWireNames.size()]}};
  ForEachOption(spec,
                [&](const char* name, const auto& field) { json[name] = FieldToJson(field); });
  return json;
}

Result<Spec> SpecFromJson(const Json& json) {
  Spec spec = Spec::Sparse(json.at("name").get<std::string>(), {});
  spec.is_dense = json.at("kind") == "dense";
  ForEachOption(spec, [&](const char* name, auto& field) { ReadField(json.at(name), field); });
  SparseOptions& options = spec.options;
  GW_RETURN_IF_ERROR(ReadChoice(json.at("optimizer"), kOptimizerNames, options.optimizer));
  GW_RETURN_IF_ERROR(ReadChoice(json.at("init"), kInitializerNames, options.init));
  GW_RETURN_IF_ERROR(ReadChoice(json.at("consistency"), kConsistencyNames, options.consistency));
  const auto wire = IndexOfName(json.at("wire"), kWireNames);
  GW_RETURN_IF_ERROR(wire);
  options.wire = static_cast<WireType>(*wire);
  GW_RETURN_IF_ERROR(spec.Validate());
  if (SpecToJson(spec) != json) {
    return Fail(Code::kInvalidArgument, "the spec of table ", Quote(spec.name),
                " has an option or a value that this version of Gradwire does not know");
  }
  return spec;
}

std::string TextOf(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

Result<Spec> Spec::FromJson(std::string_view json) {
  if (json.size() > limits::kValueBytes) {
    return Fail(Code::kInvalidArgument, "a table's spec has ", json.size(), " bytes; the limit is ",
                limits::kValueBytes);
  }
  try {
    return SpecFromJson(Json::parse(json));
  } catch (const Json::exception& error) {
    return Fail(Code::kInvalidArgument, "a table's spec is malformed: ", Quote(error.what()));
  }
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
    if (!theirs.contains(option)) continue;  // The kinds differ, which is reported.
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

}  // namespace gradwire::store
