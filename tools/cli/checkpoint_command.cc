#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/path.h"
#include "base/text.h"
#include "checkpoint/exchange.h"
#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "checkpoint/worker_file.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace gradwire::cli {
namespace {

nlohmann::json DescribeSavedTable(const checkpoint::Manifest& manifest,
                                  const checkpoint::SavedTable& saved) {
  const store::Spec& spec = saved.spec;
  nlohmann::json json = {{"name", spec.name},
                         {"kind", spec.dense() ? "dense" : "sparse"},
                         {"values_only", saved.values_only}};
  if (spec.dense()) {
    json["size"] = spec.dense_size;
  } else {
    uint64_t rows = 0;
    for (const checkpoint::ShardFile& shard : manifest.shards) {
      if (const auto found = shard.rows.find(spec.name); found != shard.rows.end())
        rows += found->second;
    }
    json["rows"] = rows;
    json["dim"] = spec.options.dim;
  }
  if (!saved.values_only) {
    json["spec"] = nlohmann::json::parse(spec.ToJson());
    json["learning_rate"] = saved.settings.learning_rate();
  }
  return json;
}

Row SavedTableRow(const nlohmann::json& table) {
  Row row = {table.at("name"), table.at("kind"),
             table.contains("size") ? table.at("size").dump()
                                    : table.at("rows").dump() + " x " + table.at("dim").dump(),
             "-", "-"};
  if (table.contains("spec")) {
    const nlohmann::json& optimizer = table.at("spec").at("optimizer");
    row[3] = optimizer.value("name", optimizer.at("type"));
    if (optimizer.contains("lr")) row[4] = table.at("learning_rate").dump();
  }
  return row;
}

size_t CountDataFiles(const checkpoint::Manifest& manifest) {
  return manifest.shards.size() + manifest.worker_files.size();
}

Result<int> PrintCheckpoint(bool as_json, Disk& disk, const std::string& folder) {
  const auto opened = checkpoint::OpenCheckpoint(disk, folder);
  GW_RETURN_IF_ERROR(opened);
  const checkpoint::Manifest& manifest = opened->manifest;
  uint64_t bytes = 0;
  for (const checkpoint::ShardFile& shard : manifest.shards) bytes += shard.bytes;
  for (const checkpoint::WorkerFile& file : manifest.worker_files) bytes += file.bytes;
  nlohmann::json tables = nlohmann::json::array();
  for (const auto& saved : manifest.tables) tables.push_back(DescribeSavedTable(manifest, saved));
  if (as_json) {
    std::cout << JsonLine({{"folder", opened->folder},
                           {"step", manifest.step},
                           {"incomplete_steps", manifest.incomplete_steps},
                           {"workers", manifest.worker_states.size()},
                           {"files", CountDataFiles(manifest)},
                           {"bytes", bytes},
                           {"tables", tables}});
    return 0;
  }
  std::vector<Row> rows = {{"TABLE", "KIND", "SHAPE", "OPTIMIZER", "LEARNING RATE"}};
  for (const nlohmann::json& table : tables) rows.push_back(SavedTableRow(table));
  std::vector<Row> facts = {{"folder", opened->folder},
                            {"step", StrCat(manifest.step)},
                            {"workers", StrCat(manifest.worker_states.size())},
                            {"files", StrCat(CountDataFiles(manifest))},
                            {"bytes", StrCat(bytes)}};
  if (!manifest.incomplete_steps.empty()) {
    facts.push_back({"incomplete steps", Join(manifest.incomplete_steps)});
  }
  std::cout << Columns(facts) << '\n' << Columns(rows);
  return 0;
}

// Goes on past a bad file, so that one run names all that must be fetched again.
Result<int> VerifyCheckpoint(Disk& disk, const std::string& folder) {
  const auto opened = checkpoint::OpenCheckpoint(disk, folder);
  GW_RETURN_IF_ERROR(opened);
  size_t bad = 0;
  const auto note = [&bad](const Status& status) {
    if (status.ok()) return;
    std::cerr << status.message() << '\n';
    ++bad;
  };
  for (const checkpoint::ShardFile& shard : opened->manifest.shards)
    note(checkpoint::VerifyShard(disk, *opened, shard));
  for (const checkpoint::WorkerFile& file : opened->manifest.worker_files)
    note(checkpoint::ReadWorkerFile(disk, *opened, file).status());
  if (bad > 0) {
    return Fail(Code::kDataLoss, bad, " of the ", CountDataFiles(opened->manifest),
                " data files of ", opened->folder,
                " cannot be used; copy them again, or name an earlier checkpoint's folder");
  }
  std::cout << opened->folder << " is whole\n";
  return 0;
}

Result<int> ExportCheckpoint(Disk& disk, const std::string& folder, const std::string& file) {
  const auto opened = checkpoint::OpenCheckpoint(disk, folder);
  GW_RETURN_IF_ERROR(opened);
  GW_RETURN_IF_ERROR(checkpoint::Export(disk, *opened, file));
  std::cout << "exported " << opened->folder << " to " << file << '\n';
  return 0;
}

Result<int> ImportCheckpoint(Disk& disk, const std::string& file, const std::string& folder) {
  const auto imported = checkpoint::Import(disk, file, folder);
  GW_RETURN_IF_ERROR(imported);
  std::cout << "imported " << file << " as " << imported->folder << '\n';
  return 0;
}

// Runs a command on the real disk, unless one of its paths was refused.
template <typename Command, typename... Paths>
Result<int> OnPaths(Command command, const Paths&... paths) {
  for (const Status& status : {paths.status()...}) GW_RETURN_IF_ERROR(status);
  return command(*NewSystemDisk(), *paths...);
}

}  // namespace

void AddCheckpointCommand(CLI::App& app, Action& chosen) {
  CLI::App* group =
      app.add_subcommand("checkpoint", "Inspect and convert checkpoints, with no job");
  group->require_subcommand(1);
  const auto path = [](CLI::App* command, const char* name, const char* help) {
    const CLI::Option* option = command->add_option(name)->description(help)->required();
    return [option] { return ResolveFolder(option->as<std::string>()); };
  };
  constexpr const char* kSource = "A checkpoint, or the folder that a job saved to, for its newest";

  CLI::App* info = group->add_subcommand("info", "Show the step and the tables");
  const CLI::Option* json = info->add_flag("--json")->description("Print one JSON object");
  OnCommand(info, chosen, [json, folder = path(info, "DIR", kSource)] {
    return OnPaths(std::bind_front(PrintCheckpoint, !json->empty()), folder());
  });

  CLI::App* verify = group->add_subcommand("verify", "Check every file against the manifest");
  OnCommand(verify, chosen, [folder = path(verify, "DIR", kSource)] {
    return OnPaths(VerifyCheckpoint, folder());
  });

  CLI::App* out = group->add_subcommand("export", "Write TABLE.keys and TABLE.values to one file");
  const auto out_folder = path(out, "DIR", kSource);
  const auto out_file = path(out, "OUT", "The safetensors file to write");
  OnCommand(out, chosen, [=] { return OnPaths(ExportCheckpoint, out_folder(), out_file()); });

  CLI::App* in = group->add_subcommand("import", "Make a checkpoint of a safetensors file");
  const auto in_file = path(in, "IN", "The safetensors file to read");
  const auto in_folder = path(in, "DIR", "The folder that a job will restore from");
  OnCommand(in, chosen, [=] { return OnPaths(ImportCheckpoint, in_file(), in_folder()); });
}

}  // namespace gradwire::cli
