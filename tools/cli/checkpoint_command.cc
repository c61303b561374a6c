#include <CLI/CLI.hpp>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/path.h"
#include "base/text.h"
#include "checkpoint/compact.h"
#include "checkpoint/exchange.h"
#include "checkpoint/layers.h"
#include "checkpoint/series.h"
#include "checkpoint/worker_file.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"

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
    json["shape"] = spec.ShapeOfFloats();
  } else {
    json["rows"] = manifest.TotalRows(spec.name);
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

// The real disk, with a display of how much has been read from it.
struct Files {
  // Prints a command's last line, and returns its exit status.
  int Done(const std::string& line) {
    progress.Clear();
    std::cout << line << '\n';
    return 0;
  }

  Progress progress;
  const std::unique_ptr<Disk> disk = NewSystemDisk([this](uint64_t bytes) { progress.Add(bytes); });
};

uint64_t ChainBytes(const checkpoint::Checkpoint& chain) {
  uint64_t bytes = 0;
  for (size_t depth = 0; depth < chain.links(); ++depth)
    bytes += chain.link(depth).manifest.bytes();
  return bytes;
}

Result<int> PrintCheckpoint(bool as_json, Files& files, const std::string& folder) {
  const auto opened = checkpoint::OpenCheckpoint(*files.disk, folder);
  GW_RETURN_IF_ERROR(opened);
  const checkpoint::Manifest& manifest = opened->manifest;
  const uint64_t bytes = manifest.bytes();
  std::vector<std::string> bases(opened->bases.size());
  std::ranges::transform(opened->bases, bases.begin(), &checkpoint::Checkpoint::folder);
  nlohmann::json tables = nlohmann::json::array();
  for (const auto& saved : manifest.tables) tables.push_back(DescribeSavedTable(manifest, saved));
  if (as_json) {
    std::cout << JsonLine({{"folder", opened->folder},
                           {"step", manifest.step},
                           {"incomplete_steps", manifest.incomplete_steps},
                           {"workers", manifest.worker_states.size()},
                           {"files", CountDataFiles(manifest)},
                           {"bytes", bytes},
                           {"bases", bases},
                           {"chain_bytes", ChainBytes(*opened)},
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
  if (!bases.empty()) {
    facts.push_back({"incremental", StrCat("a chain of ", opened->links(), " checkpoints and ",
                                           ChainBytes(*opened), " bytes, from ", bases.back())});
  }
  if (!manifest.incomplete_steps.empty()) {
    facts.push_back({"incomplete steps", Join(manifest.incomplete_steps)});
  }
  std::cout << Columns(facts) << '\n' << Columns(rows);
  return 0;
}

// Goes on past a bad file, so that one run names all that must be fetched again.
Result<int> VerifyCheckpoint(Files& files, const std::string& folder) {
  Disk& disk = *files.disk;
  GW_ASSIGN(const auto chain, checkpoint::OpenCheckpoint(disk, folder));
  files.progress.Begin("verifying", ChainBytes(chain));
  size_t checked = 0;
  size_t bad = 0;
  const auto note = [&](const Status& status) {
    ++checked;
    if (status.ok()) return;
    files.progress.Clear();
    std::cerr << status.message() << '\n';
    ++bad;
  };
  for (size_t depth = 0; depth < chain.links(); ++depth) {
    for (const checkpoint::ShardFile& shard : chain.link(depth).manifest.shards)
      note(checkpoint::VerifyShard(disk, chain.link(depth), shard));
  }
  for (const checkpoint::WorkerFile& file : chain.manifest.worker_files)
    note(checkpoint::ReadWorkerFile(disk, chain, file).status());
  if (bad > 0) {
    return Fail(Code::kDataLoss, bad, " of the ", checked, " data files of ", chain.folder,
                " cannot be used; copy them again, or name an earlier checkpoint's folder");
  }
  return files.Done(chain.folder + " is whole");
}

// Each of the next three reads its input once to check it, and once to copy it.
Result<int> ExportCheckpoint(Files& files, const std::string& folder, const std::string& file) {
  GW_ASSIGN(const auto chain, checkpoint::OpenCheckpoint(*files.disk, folder));
  files.progress.Begin("exporting", 2 * ChainBytes(chain));
  GW_RETURN_IF_ERROR(checkpoint::Export(*files.disk, chain, file));
  const char* left_out =
      chain.manifest.worker_files.empty()
          ? ""
          : "; that has the tables only, and none of the checkpoint's buffers or tracked objects";
  return files.Done(StrCat("exported ", chain.folder, " to ", file, left_out));
}

Result<int> ImportCheckpoint(Files& files, const std::string& file, const std::string& folder) {
  if (const auto input = files.disk->Open(file); input.ok())
    files.progress.Begin("importing", 2 * (*input)->size());
  GW_ASSIGN(const auto imported, checkpoint::Import(*files.disk, file, folder));
  return files.Done(StrCat("imported ", file, " as ", imported.folder));
}

// With no `out`, the copy goes into the chain's own series.
Result<int> CompactCheckpoint(Files& files, const std::string& folder, const std::string& out) {
  GW_ASSIGN(const auto chain, checkpoint::OpenCheckpoint(*files.disk, folder));
  if (out.empty() && chain.bases.empty()) return files.Done(chain.folder + " is whole already");
  files.progress.Begin("compacting", 2 * ChainBytes(chain));
  GW_ASSIGN(const auto copy,
            checkpoint::Compact(*files.disk, chain,
                                out.empty() ? checkpoint::ParentOf(chain.folder) : out));
  return files.Done(StrCat("compacted ", chain.folder, " into ", copy.folder));
}

// Runs a command on the real disk, unless one of its paths was refused.
template <typename Command, typename... Paths>
Result<int> OnPaths(Command command, const Paths&... paths) {
  for (const Status& status : {paths.status()...}) GW_RETURN_IF_ERROR(status);
  Files files;
  return command(files, *paths...);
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

  CLI::App* compact =
      group->add_subcommand("compact", "Make one whole checkpoint of an incremental one's chain");
  const auto chain = path(compact, "DIR", kSource);
  const CLI::Option* into = compact->add_option("OUT")->description(
      "The folder to put it under. Default: the one that the job saved to");
  OnCommand(compact, chosen, [=] {
    return OnPaths(
        CompactCheckpoint, chain(),
        into->empty() ? Result<std::string>("") : ResolveFolder(into->as<std::string>()));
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
