#include "checkpoint/manifest.h"

#include <fmt/format.h>
#include <sodium/utils.h>

#include <charconv>
#include <set>

#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"

namespace gradwire::checkpoint {
namespace {

constexpr std::string_view kFormatName = "gradwire-checkpoint";

std::string HexOf(uint64_t number) { return fmt::format("{:016x}", number); }

uint64_t HexIn(const Json& json) {
  uint64_t number = 0;
  const auto text = json.get<std::string>();
  std::from_chars(text.data(), text.data() + text.size(), number, 16);
  return number;
}

// The first line holds the checksum of all the bytes after it.
std::string FirstLineFor(std::string_view rest) {
  return StrCat(R"({"checksum": ")", HexOf(HashBytes(rest)), "\",\n");
}

std::string ToBase64(const std::string& bytes) {
  constexpr int kVariant = sodium_base64_VARIANT_ORIGINAL;
  std::string text(sodium_base64_encoded_len(bytes.size(), kVariant), '\0');
  sodium_bin2base64(text.data(), text.size(), reinterpret_cast<const unsigned char*>(bytes.data()),
                    bytes.size(), kVariant);
  text.pop_back();
  return text;
}

Result<std::string> FromBase64(const std::string& text) {
  std::string bytes(text.size(), '\0');
  size_t size = 0;
  if (sodium_base642bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(),
                        text.size(), nullptr, &size, nullptr,
                        sodium_base64_VARIANT_ORIGINAL) != 0) {
    return Fail(Code::kDataLoss, "a worker's state or id is not base64");
  }
  bytes.resize(size);
  return bytes;
}

Json TableToJson(const SavedTable& table) {
  const std::vector<double> numbers = table.settings.Numbers();
  const std::vector<std::string_view> names = table.settings.Names();
  Json tuning = Json::object();
  for (size_t i = 1; i < numbers.size(); ++i) tuning[std::string(names[i])] = numbers[i];
  return {{"spec", Json::parse(table.spec.ToJson())},
          {"learning_rate", numbers[0]},
          {"tuning", tuning},
          {"values_only", table.values_only}};
}

Json SaveToJson(SaveId id) { return {{"run", HexOf(id.run)}, {"save", id.save}}; }

Json ShardToJson(const ShardFile& shard) {
  Json changes = Json::object();
  for (const auto& [table, own] : shard.changes)
    changes[table] = {{"erased", own.erased}, {"total_rows", own.total_rows}};
  return {{"partition", shard.partition},      {"name", shard.name}, {"bytes", shard.bytes},
          {"checksum", HexOf(shard.checksum)}, {"rows", shard.rows}, {"changes", changes}};
}

// This function and the next three throw Json::exception.
SaveId SaveFromJson(const Json& json) { return {HexIn(json.at("run")), CountIn(json.at("save"))}; }

Result<SavedTable> TableFromJson(const Json& json) {
  GW_ASSIGN(const auto spec, store::Spec::FromJson(json.at("spec").dump()));
  const store::OptimizerSettings opened(spec.options.optimizer);
  const std::vector<std::string_view> names = opened.Names();
  // A setting that is newer than the checkpoint is as the table was opened with.
  std::vector<double> numbers = opened.Numbers();
  numbers[0] = json.at("learning_rate").get<double>();
  const Json tuning = json.value("tuning", Json::object());
  for (size_t i = 1; i < names.size(); ++i)
    numbers[i] = tuning.value(std::string(names[i]), numbers[i]);
  GW_ASSIGN(const auto settings, opened.With(numbers));
  return SavedTable{spec, settings, json.at("values_only").get<bool>()};
}

Result<ShardFile> ShardFromJson(const Json& json, const std::set<std::string>& tables) {
  const uint64_t partition = CountIn(json.at("partition"));
  ShardFile shard{.partition = static_cast<uint32_t>(partition),
                  .name = json.at("name").get<std::string>(),
                  .bytes = CountIn(json.at("bytes"))};
  // This also keeps a manifest from naming a file outside its folder.
  if (partition >= limits::kPartitions || shard.name != ShardFileName(shard.partition)) {
    return Fail(Code::kDataLoss, Quote(shard.name), " is not the file of partition ", partition);
  }
  shard.checksum = HexIn(json.at("checksum"));
  for (const auto& [name, rows] : json.at("rows").get_ref<const Json::object_t&>()) {
    if (!tables.contains(name)) {
      return Fail(Code::kDataLoss, shard.name, " has rows of the unlisted table ", Quote(name));
    }
    shard.rows[name] = CountIn(rows);
  }
  const Json changes = json.value("changes", Json::object());
  for (const auto& [name, own] : changes.get_ref<const Json::object_t&>())
    shard.changes[name] = {CountIn(own.at("erased")), CountIn(own.at("total_rows"))};
  return shard;
}

Result<Manifest> ManifestFromJson(const Json& json, uint64_t version) {
  const auto list = [&](const char* key) -> auto& {
    return json.at(key).get_ref<const Json::array_t&>();
  };
  const uint64_t partitions = CountIn(json.at("partitions"));
  if (partitions > limits::kPartitions)
    return Fail(Code::kDataLoss, "it has ", partitions, " partitions");
  Manifest manifest{.step = CountIn(json.at("step")),
                    .partitions = static_cast<uint32_t>(partitions)};
  std::set<std::string> tables;
  for (const Json& entry : list("tables")) {
    GW_ASSIGN(auto table, TableFromJson(entry));
    if (!tables.insert(table.spec.name).second)
      return Fail(Code::kDataLoss, "it lists table ", Quote(table.spec.name), " twice");
    manifest.tables.push_back(std::move(table));
  }
  std::set<std::string> files;
  for (const Json& entry : list("shards")) {
    GW_ASSIGN(auto shard, ShardFromJson(entry, tables));
    if (!files.insert(shard.name).second)
      return Fail(Code::kDataLoss, "it lists ", shard.name, " twice");
    manifest.shards.push_back(std::move(shard));
  }
  for (const Json& entry : list("worker_states")) {
    GW_ASSIGN(manifest.worker_states.emplace_back(), FromBase64(entry.get<std::string>()));
  }
  if (version < 2) return manifest;
  for (const Json& entry : list("worker_ids")) {
    GW_ASSIGN(manifest.worker_ids.emplace_back(), FromBase64(entry.get<std::string>()));
  }
  for (const Json& entry : list("lineage")) manifest.lineage.push_back(SaveFromJson(entry));
  for (const Json& step : list("worker_steps")) manifest.worker_steps.push_back(CountIn(step));
  for (const Json& step : list("incomplete_steps"))
    manifest.incomplete_steps.push_back(CountIn(step));
  if (version < 3) return manifest;
  for (const Json& entry : list("worker_files")) {
    const uint64_t rank = CountIn(entry.at("rank"));
    if (rank >= limits::kNodesPerRole) return Fail(Code::kDataLoss, "it has a worker ", rank);
    manifest.worker_files.push_back(
        {static_cast<uint32_t>(rank), CountIn(entry.at("bytes")), HexIn(entry.at("checksum"))});
  }
  if (version < 4) return manifest;
  for (const Json& entry : list("bases")) {
    manifest.bases.push_back(
        {static_cast<uint32_t>(CountIn(entry.at("number"))), SaveFromJson(entry)});
  }
  if (const Json& source = json.at("copy_of"); !source.is_null())
    manifest.copy_of = static_cast<uint32_t>(CountIn(source));
  return manifest;
}

}  // namespace

uint64_t ShardFile::TotalRows(const std::string& table) const {
  if (changes.contains(table)) return changes.at(table).total_rows;
  return rows.contains(table) ? rows.at(table) : 0;
}

uint64_t Manifest::bytes() const {
  uint64_t total = 0;
  for (const ShardFile& shard : shards) total += shard.bytes;
  for (const WorkerFile& file : worker_files) total += file.bytes;
  return total;
}

uint64_t Manifest::TotalRows(const std::string& table) const {
  uint64_t total = 0;
  for (const ShardFile& shard : shards) total += shard.TotalRows(table);
  return total;
}

std::string ShardFileName(uint32_t partition) {
  return fmt::format("partition-{:04}.safetensors", partition);
}

std::string WorkerFileName(uint32_t rank) { return fmt::format("worker-{:04}.safetensors", rank); }

std::string EncodeManifest(const Manifest& manifest) {
  Json json = {{"format", kFormatName},
               {"version", kFormatVersion},
               {"step", manifest.step},
               {"partitions", manifest.partitions},
               {"tables", Json::array()},
               {"shards", Json::array()},
               {"worker_states", Json::array()},
               {"worker_files", Json::array()},
               {"worker_ids", Json::array()},
               {"worker_steps", manifest.worker_steps},
               {"incomplete_steps", manifest.incomplete_steps},
               {"lineage", Json::array()},
               {"bases", Json::array()},
               {"copy_of", manifest.copy_of ? Json(*manifest.copy_of) : Json()}};
  for (const SavedTable& table : manifest.tables) json["tables"].push_back(TableToJson(table));
  for (const ShardFile& shard : manifest.shards) json["shards"].push_back(ShardToJson(shard));
  for (const std::string& state : manifest.worker_states)
    json["worker_states"].push_back(ToBase64(state));
  for (const WorkerFile& file : manifest.worker_files) {
    json["worker_files"].push_back(
        {{"rank", file.rank}, {"bytes", file.bytes}, {"checksum", HexOf(file.checksum)}});
  }
  for (const std::string& id : manifest.worker_ids) json["worker_ids"].push_back(ToBase64(id));
  for (const SaveId& id : manifest.lineage) json["lineage"].push_back(SaveToJson(id));
  for (const Base& base : manifest.bases)
    json["bases"].emplace_back(SaveToJson(base.save))["number"] = base.number;
  const std::string text = json.dump(1, ' ', false, Json::error_handler_t::replace);
  const std::string rest = text.substr(text.find('\n') + 1) + "\n";
  return FirstLineFor(rest) + rest;
}

Result<Manifest> DecodeManifest(std::string_view text, const std::string& path) {
  const auto json = ParseJson(text);
  if (!json.ok()) return Damaged(path, json.status().message());
  if (!json->contains("format") || json->at("format") != kFormatName) {
    return Fail(Code::kDataLoss, path, " is not the manifest of a Gradwire checkpoint");
  }
  try {
    // The version comes first, since a newer format may have another kind of checksum.
    const uint64_t version = CountIn(json->at("version"));
    if (version > kFormatVersion) {
      return Fail(Code::kFailedPrecondition, path, " has format version ", version,
                  " and this Gradwire reads ", kFormatVersion, "; use a newer Gradwire");
    }
    if (!text.starts_with(FirstLineFor(text.substr(text.find('\n') + 1)))) {
      return Damaged(path, "it does not match its checksum, so it was changed after the save");
    }
    auto manifest = ManifestFromJson(*json, version);
    if (!manifest.ok()) return Damaged(path, manifest.status().message());
    return manifest;
  } catch (const Json::exception& error) {
    return Damaged(path, error.what());
  }
}

}  // namespace gradwire::checkpoint
