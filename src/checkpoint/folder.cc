#include "checkpoint/folder.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <optional>
#include <set>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::checkpoint {
namespace {

constexpr const char* kManifestName = "manifest.json";
// This file names the save that made an entry of the series, and the entry's real path at the time.
constexpr const char* kOwnerName = "owner";
// This file is locked for as long as the save may still commit.
constexpr const char* kDraftLockName = "lock";
constexpr size_t kOwnerBytes = 8 * limits::kKiB;

std::string CheckpointName(uint64_t number) {
  return fmt::format("gradwire-checkpoint-{:06}", number);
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
  const auto names = disk.List(parent);
  // An attempt that failed may have left an empty folder that is not durable.
  const bool in_doubt = names.ok() ? names->empty() && disk.List(ParentOf(parent)).ok()
                                   : names.status().code() == Code::kNotFound;
  if (parent != folder && in_doubt) GW_RETURN_IF_ERROR(MakeDurableFolder(disk, parent));
  GW_RETURN_IF_ERROR(disk.MakeFolder(folder));
  return disk.SyncFolder(parent);
}

Result<bool> HasManifest(Disk& disk, const std::string& folder) {
  GW_ASSIGN(const auto names, disk.List(folder));
  return std::ranges::binary_search(names, std::string(kManifestName));
}

Result<Checkpoint> ReadManifest(Disk& disk, const std::string& folder) {
  const std::string path = PathIn(folder, kManifestName);
  GW_ASSIGN(const auto text, ReadFile(disk, path, limits::kCheckpointJsonBytes));
  GW_ASSIGN(auto manifest, DecodeManifest(text, path));
  return Checkpoint{folder, std::move(manifest)};
}

// The numbers that are in use under `folder`, highest first.
using Series = std::set<uint32_t, std::greater<>>;

Result<Series> ListSeries(Disk& disk, const std::string& folder) {
  GW_ASSIGN(const auto names, disk.List(folder));
  Series series;
  for (const std::string& name : names) {
    if (const auto number = NumberIn(name, CheckpointName)) series.insert(*number);
  }
  return series;
}

// The real path of an entry of a series. It fails if the entry itself is a link.
Result<std::string> RealPathOf(Disk& disk, const std::string& entry) {
  GW_ASSIGN(const auto parent, disk.RealPath(ParentOf(entry)));
  auto real_path = disk.RealPath(entry);
  if (!real_path.ok() || *real_path == PathIn(parent, std::filesystem::path(entry).filename())) {
    return real_path;
  }
  return Fail(Code::kFailedPrecondition, entry, " is a link, so nothing in it is removed");
}

std::string OwnerText(SaveId save, const std::string& real_path) {
  return fmt::format("{:016x} {}\n{}\n", save.run, save.save, real_path);
}

// The save that wrote `entry` where it now lies. There is none for a copy, a link, an import, a
// checkpoint of version 1, or an entry that cannot be read.
std::optional<SaveId> OwnerOf(Disk& disk, const std::string& entry) {
  const auto text = ReadFile(disk, PathIn(entry, kOwnerName), kOwnerBytes);
  if (!text.ok()) return std::nullopt;
  SaveId save;
  // The comparison below refuses any text that these two calls misread.
  const char* end = text->data() + text->size();
  const char* space = std::from_chars(text->data(), end, save.run, 16).ptr;
  if (space != end) std::from_chars(space + 1, end, save.save);
  const auto real_path = RealPathOf(disk, entry);
  return real_path.ok() && *text == OwnerText(save, *real_path) ? std::optional(save)
                                                                : std::nullopt;
}

// Whether `save` is one of the lineage, or came before one in the same run.
bool Continues(std::span<const SaveId> lineage, SaveId save) {
  return std::ranges::any_of(
      lineage, [&](SaveId known) { return known.run == save.run && save.save <= known.save; });
}

// Whether the save that made `entry` is of a run in the lineage, and can write there no more.
bool HasEnded(Disk& disk, const std::string& entry, SaveId owner, std::span<const SaveId> lineage) {
  if (Continues(lineage, owner)) return true;
  return std::ranges::find(lineage, owner.run, &SaveId::run) != lineage.end() &&
         disk.IsLockAbandoned(PathIn(entry, kDraftLockName));
}

// Removes what a save writes, except for the owner file. The draft must have no manifest.
Status EmptyDraft(Disk& disk, const std::string& draft) {
  // A checkpoint must have become a draft for good before it loses a file.
  GW_RETURN_IF_ERROR(disk.SyncFolder(draft));
  GW_ASSIGN(const auto names, disk.List(draft));
  for (const std::string& name : names) {
    if (NumberIn(name, ShardFileName) || NumberIn(name, WorkerFileName) ||
        name == StrCat(kManifestName, ".tmp")) {
      GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, name)));
    }
  }
  return {};
}

// The owner file goes after the data, so that a later save finishes a removal that was cut short.
// The folder stays if the user has put something in it.
Status RemoveDraft(Disk& disk, const std::string& draft) {
  GW_RETURN_IF_ERROR(EmptyDraft(disk, draft));
  GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, kDraftLockName)));
  GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, kOwnerName)));
  return disk.RemoveFolderIfEmpty(draft);
}

Status RemoveCheckpoint(Disk& disk, const std::string& entry, std::span<const SaveId> lineage) {
  // Another checkpoint may have been copied over this one, and left its owner file in place.
  GW_ASSIGN(const auto checkpoint, ReadManifest(disk, entry));
  const std::vector<SaveId>& theirs = checkpoint.manifest.lineage;
  if (theirs.empty() || !Continues(lineage, theirs.front())) return {};
  GW_RETURN_IF_ERROR(disk.Remove(PathIn(entry, kManifestName)));
  return RemoveDraft(disk, entry);
}

// Calls visit(entry, committed) for each entry below the number `end` that is the lineage's to
// remove, newest first. It goes on after an error, and returns the first.
template <typename Visit>
Status ForEachRemovable(Disk& disk, const std::string& folder, std::span<const SaveId> lineage,
                        uint64_t end, Visit visit) {
  GW_ASSIGN(const auto series, ListSeries(disk, folder));
  Status first_error;
  for (const uint32_t number : series) {
    const std::string entry = PathIn(folder, CheckpointName(number));
    const auto owner = number < end ? OwnerOf(disk, entry) : std::nullopt;
    if (!owner || !HasEnded(disk, entry, *owner, lineage)) continue;
    // Look for the manifest only after the save is known to have ended, when none can appear.
    const auto committed = HasManifest(disk, entry);
    if (committed.ok() && *committed && !Continues(lineage, *owner)) continue;
    const Status status = committed.ok() ? visit(entry, *committed) : committed.status();
    // A missing entry was removed by another job that continues the same run.
    if (first_error.ok() && status.code() != Code::kNotFound) first_error = status;
  }
  return first_error;
}

// Removes drafts, and checkpoints beyond the last `keep`, which include `newest`. Only numbers
// below that of `newest` are removed, so the highest number that a writer has been given stays.
Status Prune(Disk& disk, const std::string& newest, std::span<const SaveId> lineage, int keep) {
  const uint32_t end =
      NumberIn(std::filesystem::path(newest).filename(), CheckpointName).value_or(0);
  int seen = 1;
  return ForEachRemovable(
      disk, ParentOf(newest), lineage, end, [&](const std::string& entry, bool committed) {
        if (!committed) return RemoveDraft(disk, entry);
        return keep > 0 && ++seen > keep ? RemoveCheckpoint(disk, entry, lineage) : Status();
      });
}

// Makes an empty entry under a number that no writer has been given before, so that a late writer
// cannot reach a later save.
Result<std::string> ClaimNumber(Disk& disk, const std::string& folder) {
  uint64_t number = 0;
  std::string claimed;
  while (true) {
    const auto series = ListSeries(disk, folder);
    const uint64_t highest = series.ok() && !series->empty() ? *series->begin() : 0;
    if (!claimed.empty()) {
      if (series.ok() && highest <= number) return claimed;
      // Another job is ahead, and may have used and freed this number since the last listing.
      GW_RETURN_IF_ERROR(disk.RemoveFolderIfEmpty(claimed));
    }
    GW_RETURN_IF_ERROR(series);
    number = std::max(number, highest) + 1;
    if (number > UINT32_MAX) {
      return Fail(Code::kInvalidArgument, folder,
                  " has used its last checkpoint number; save to another folder");
    }
    claimed = PathIn(folder, CheckpointName(number));
    if (const Status made = disk.MakeNewFolder(claimed); !made.ok()) {
      if (made.code() != Code::kAlreadyExists) return made;
      claimed.clear();
    }
  }
}

Status WriteOwner(Disk& disk, const std::string& draft, SaveId save) {
  GW_ASSIGN(const auto real_path, RealPathOf(disk, draft));
  GW_RETURN_IF_ERROR(disk.CreateLock(PathIn(draft, kDraftLockName)));
  GW_ASSIGN(const auto file, disk.Create(PathIn(draft, kOwnerName)));
  GW_RETURN_IF_ERROR(AppendAndSync(*file, OwnerText(save, real_path)));
  return disk.SyncFolder(draft);
}

Status CheckVisible(Disk& disk, const std::string& draft, const ShardFile& shard) {
  const std::string path = PathIn(draft, shard.name);
  const auto file = disk.Open(path);
  if (file.ok() ? (*file)->size() == shard.bytes : file.status().code() != Code::kNotFound) {
    return file.status();
  }
  RefreshListings(disk, path);
  return Fail(kNotShared, "the checkpoint folder is not shared: a server wrote ", shard.bytes,
              " bytes to ", path, ", and the scheduler sees ",
              file.ok() ? StrCat((*file)->size()) : "no such file",
              "; save to a folder that every host mounts at the same path");
}

// The folder of the checkpoint that `folder` stands for.
Result<std::string> FindNewest(Disk& disk, const std::string& folder) {
  GW_ASSIGN(const auto series, ListSeries(disk, folder));
  for (const uint32_t number : series) {
    std::string entry = PathIn(folder, CheckpointName(number));
    const auto committed = HasManifest(disk, entry);
    if (committed.status().code() == Code::kNotFound) continue;  // A running job just pruned it.
    GW_RETURN_IF_ERROR(committed);
    if (*committed) return entry;
  }
  GW_ASSIGN(const auto committed, HasManifest(disk, folder));
  if (committed) return folder;
  return Fail(Code::kNotFound, "there is no committed checkpoint in ", folder);
}

}  // namespace

void RefreshListings(Disk& disk, const std::string& path) {
  const std::string parent = ParentOf(path);
  if (disk.List(parent).status().code() == Code::kNotFound && parent != path) {
    RefreshListings(disk, parent);
  }
}

Result<std::string> LeaveMark(Disk& disk, const std::string& folder, uint64_t incarnation) {
  GW_RETURN_IF_ERROR(MakeDurableFolder(disk, folder));
  GW_RETURN_IF_ERROR(disk.List(folder));
  std::string mark = PathIn(folder, StrCat(".gradwire-mark-", incarnation));
  GW_RETURN_IF_ERROR(disk.Create(mark));
  return mark;
}

Result<std::string> BeginCheckpoint(Disk& disk, const std::string& folder,
                                    std::span<const SaveId> lineage) {
  if (folder.empty())
    return Fail(Code::kInvalidArgument, "a checkpoint needs the name of a folder");
  // The folder may be left from an attempt that failed before it was durable.
  GW_RETURN_IF_ERROR(MakeDurableFolder(disk, folder));
  // The draft of an ended save may have filled the disk, and left no room to begin another. The
  // commit tries again to free whatever cannot be freed here or below, and reports the error.
  (void)ForEachRemovable(disk, folder, lineage, UINT64_MAX,
                         [&](const std::string& entry, bool committed) {
                           return committed ? Status() : EmptyDraft(disk, entry);
                         });
  GW_ASSIGN(auto draft, ClaimNumber(disk, folder));
  Status status = lineage.empty() ? Status() : WriteOwner(disk, draft, lineage.front());
  if (status.ok()) status = disk.SyncFolder(folder);
  if (!status.ok()) {
    (void)RemoveDraft(disk, draft);  // No writer has been given its number.
    return status;
  }
  (void)Prune(disk, draft, lineage, 0);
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
  const Status unlocked = disk.Remove(PathIn(draft, kDraftLockName));
  const Status pruned = Prune(disk, draft, manifest.lineage, keep);
  return Committed{pruned.ok() ? unlocked : pruned};
}

Status AbandonCheckpoint(Disk& disk, const std::string& draft) {
  // The lock's file stays, since it tells a later run that this draft is free to remove.
  disk.Unlock(PathIn(draft, kDraftLockName));
  GW_RETURN_IF_ERROR(RealPathOf(disk, draft));
  GW_ASSIGN(const auto committed, HasManifest(disk, draft));
  return committed ? Status() : EmptyDraft(disk, draft);
}

Result<Checkpoint> OpenCheckpoint(Disk& disk, const std::string& folder) {
  // A running job may commit one checkpoint and prune the one before it during this search. That
  // must not read as an empty folder, since the caller would then start anew.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    const auto newest = FindNewest(disk, folder);
    auto checkpoint =
        newest.ok() ? ReadManifest(disk, *newest) : Result<Checkpoint>(newest.status());
    if (checkpoint.status().code() != Code::kNotFound || attempt == kAttempts) return checkpoint;
  }
}

}  // namespace gradwire::checkpoint
