#include "checkpoint/folder.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <iomanip>
#include <map>
#include <optional>
#include <ranges>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::checkpoint {
namespace {

constexpr const char* kManifestName = "manifest.json";

std::string CheckpointName(uint64_t number) {
  return StrCat("gradwire-checkpoint-", std::setw(6), std::setfill('0'), number);
}

// The number from which `name_of` makes exactly `name`.
template <typename NameOf>
std::optional<uint32_t> NumberIn(const std::string& name, NameOf name_of) {
  uint32_t number = 0;
  std::from_chars(name.data() + (name.rfind('-') + 1), name.data() + name.size(), number);
  return name == name_of(number) ? std::optional(number) : std::nullopt;
}

std::string PathIn(const std::string& folder, const std::string& name) {
  return std::filesystem::path(folder) / name;
}

std::string ParentOf(const std::string& folder) {
  const std::filesystem::path path(folder);
  const std::string parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return parent.empty() ? "." : parent;
}

Status MakeDurableFolder(Disk& disk, const std::string& folder) {
  const std::string parent = ParentOf(folder);
  if (parent != folder && disk.List(parent).status().code() == Code::kNotFound) {
    GW_RETURN_IF_ERROR(MakeDurableFolder(disk, parent));
  }
  GW_RETURN_IF_ERROR(disk.MakeFolder(folder));
  return disk.SyncFolder(parent);
}

struct SeriesEntry {
  std::string path;
  bool committed;
};

Result<bool> HasManifest(Disk& disk, const std::string& folder) {
  const auto names = disk.List(folder);
  GW_RETURN_IF_ERROR(names);
  return std::ranges::binary_search(*names, std::string(kManifestName));
}

Result<std::map<uint32_t, SeriesEntry>> ListSeries(Disk& disk, const std::string& folder) {
  const auto names = disk.List(folder);
  GW_RETURN_IF_ERROR(names);
  std::map<uint32_t, SeriesEntry> series;
  for (const std::string& name : *names) {
    const auto number = NumberIn(name, CheckpointName);
    if (!number) continue;
    const auto committed = HasManifest(disk, PathIn(folder, name));
    if (committed.status().code() == Code::kNotFound) continue;  // A running job just pruned it.
    GW_RETURN_IF_ERROR(committed);
    series[*number] = {PathIn(folder, name), *committed};
  }
  return series;
}

Status RemoveCheckpoint(Disk& disk, const SeriesEntry& entry) {
  if (entry.committed) {
    // It must have become a draft for good before it loses a file.
    GW_RETURN_IF_ERROR(disk.Remove(PathIn(entry.path, kManifestName)));
  }
  GW_RETURN_IF_ERROR(disk.SyncFolder(entry.path));
  const auto names = disk.List(entry.path);
  GW_RETURN_IF_ERROR(names);
  bool emptied = true;
  for (const std::string& name : *names) {
    if (NumberIn(name, ShardFileName) || name == StrCat(kManifestName, ".tmp")) {
      GW_RETURN_IF_ERROR(disk.Remove(PathIn(entry.path, name)));
    } else {
      emptied = false;
    }
  }
  return emptied ? disk.Remove(entry.path) : Status();
}

// Removes drafts, and checkpoints beyond the last `keep`. The highest number always stays, so that
// none is used twice, and a late writer cannot reach a later save.
Status Prune(Disk& disk, const std::string& folder, int keep) {
  const auto series = ListSeries(disk, folder);
  GW_RETURN_IF_ERROR(series);
  Status first_error;
  int seen = 0;
  for (auto it = series->rbegin(); it != series->rend(); ++it) {
    const bool kept = it->second.committed && (keep <= 0 || ++seen <= keep);
    if (kept || it == series->rbegin()) continue;
    const Status removed = RemoveCheckpoint(disk, it->second);
    if (first_error.ok()) first_error = removed;
  }
  return first_error;
}

Status CheckVisible(Disk& disk, const std::string& draft, const ShardFile& shard) {
  const std::string path = PathIn(draft, shard.name);
  const auto file = disk.Open(path);
  if (file.ok() ? (*file)->size() == shard.bytes : file.status().code() != Code::kNotFound) {
    return file.status();
  }
  return Fail(Code::kFailedPrecondition, "the checkpoint folder is not shared: a server wrote ",
              shard.bytes, " bytes to ", path, ", and the scheduler sees ",
              file.ok() ? StrCat((*file)->size()) : "no such file",
              "; save to a folder that every host mounts at the same path");
}

Result<Checkpoint> ReadManifest(Disk& disk, const std::string& folder) {
  const std::string path = PathIn(folder, kManifestName);
  const auto text = ReadFile(disk, path, limits::kCheckpointJsonBytes);
  GW_RETURN_IF_ERROR(text);
  auto manifest = DecodeManifest(*text, path);
  GW_RETURN_IF_ERROR(manifest);
  return Checkpoint{folder, std::move(*manifest)};
}

}  // namespace

Result<std::string> BeginCheckpoint(Disk& disk, const std::string& folder) {
  if (folder.empty())
    return Fail(Code::kInvalidArgument, "a checkpoint needs the name of a folder");
  auto series = ListSeries(disk, folder);
  if (series.status().code() != Code::kNotFound) GW_RETURN_IF_ERROR(series);
  const uint64_t last = series.ok() && !series->empty() ? series->rbegin()->first : 0;
  if (last == UINT32_MAX)
    return Fail(Code::kInvalidArgument, folder, " has used its last checkpoint number");
  std::string draft = PathIn(folder, CheckpointName(last + 1));
  // The folder may be left from an attempt that failed before it was durable.
  GW_RETURN_IF_ERROR(MakeDurableFolder(disk, folder));
  GW_RETURN_IF_ERROR(MakeDurableFolder(disk, draft));
  (void)Prune(disk, folder, 0);  // The commit tries again, and reports what still fails.
  return draft;
}

Result<Committed> CommitCheckpoint(Disk& disk, const std::string& draft, const Manifest& manifest,
                                   int keep) {
  const std::string text = EncodeManifest(manifest);
  if (text.size() > limits::kCheckpointJsonBytes) {
    return Fail(Code::kInvalidArgument, "the manifest of ", draft, " would have ", text.size(),
                " bytes; the limit is ", limits::kCheckpointJsonBytes,
                ": keep less state in each worker");
  }
  // Good checkpoints must never be pruned for one that cannot be read.
  GW_RETURN_IF_ERROR(DecodeManifest(text, "the manifest for " + draft));
  for (const ShardFile& shard : manifest.shards)
    GW_RETURN_IF_ERROR(CheckVisible(disk, draft, shard));
  GW_RETURN_IF_ERROR(ReplaceFile(disk, draft, kManifestName, text));
  return Committed{Prune(disk, ParentOf(draft), keep)};
}

Result<Checkpoint> OpenCheckpoint(Disk& disk, const std::string& folder) {
  const auto series = ListSeries(disk, folder);
  GW_RETURN_IF_ERROR(series);
  for (const auto& [number, entry] : std::views::reverse(*series)) {
    if (entry.committed) return ReadManifest(disk, entry.path);
  }
  const auto committed = HasManifest(disk, folder);
  GW_RETURN_IF_ERROR(committed);
  if (*committed) return ReadManifest(disk, folder);
  return Fail(Code::kNotFound, "there is no committed checkpoint in ", folder);
}

}  // namespace gradwire::checkpoint
