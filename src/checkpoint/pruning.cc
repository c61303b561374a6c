#include "checkpoint/pruning.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::checkpoint {
namespace {

// This file names the save that made an entry of the series, and the entry's real path at the time.
constexpr const char* kOwnerName = "owner";
constexpr size_t kOwnerBytes = 8 * limits::kKiB;

// The real path of an entry of a series. It fails if the entry itself is a link.
Result<std::string> RealPathOf(Disk& disk, const std::string& entry) {
  GW_ASSIGN(const auto parent, disk.RealPath(ParentOf(entry)));
  auto real_path = disk.RealPath(entry);
  if (!real_path.ok() || *real_path == PathIn(parent, NameOf(entry))) return real_path;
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
bool Continues(std::span<const SaveId> lineage, std::optional<SaveId> save) {
  return save && std::ranges::any_of(lineage, [&](SaveId known) {
           return known.run == save->run && save->save <= known.save;
         });
}

// Whether the save that made `entry` is of a run in the lineage, and can write there no more.
bool HasEnded(Disk& disk, const std::string& entry, std::span<const SaveId> lineage) {
  const auto owner = OwnerOf(disk, entry);
  if (Continues(lineage, owner)) return true;
  if (!owner || std::ranges::find(lineage, owner->run, &SaveId::run) == lineage.end()) return false;
  // A save writes its mark before the owner file, so a mark that is missing now has been removed.
  const auto listing = Listing::Of(disk, entry);
  if (!listing.ok()) return false;
  const auto mark = listing->draft_mark();
  return !mark || disk.HasWriterGone(PathIn(entry, *mark));
}

// It goes on after an error, and returns the first.
Status ForEachEndedDraft(Disk& disk, const std::string& folder, std::span<const SaveId> lineage,
                         uint64_t end, Status (*visit)(Disk&, const std::string&)) {
  GW_ASSIGN(const auto series, ListSeries(disk, folder));
  Status first_error;
  for (const uint32_t number : series) {
    if (number >= end) continue;
    const std::string entry = PathIn(folder, EntryName(number));
    const auto listing = Listing::Of(disk, entry);
    if (!listing.ok() || (listing->Has(kManifestName) && !listing->draft_mark())) continue;
    // Look for the manifest again after the save is known to have ended, when none can appear.
    if (!HasEnded(disk, entry, lineage) ||
        ReadEntry(disk, entry).status().code() != Code::kNotFound)
      continue;
    // A missing entry was removed by another job that continues the same run.
    const Status status = visit(disk, entry);
    if (first_error.ok() && status.code() != Code::kNotFound) first_error = status;
  }
  return first_error;
}

using Needed = std::set<uint32_t>;

void NoteBases(const Manifest& manifest, Needed& needed) {
  for (const Base& base : manifest.bases) needed.insert(base.number);
}

using OldCheckpoints = std::map<uint32_t, Manifest, std::greater<>>;

// Returns the lineage's checkpoints beyond the last `keep`, leaving out the bases of those.
Result<OldCheckpoints> FindOld(Disk& disk, const Checkpoint& newest, int keep, Needed& needed) {
  const std::string folder = ParentOf(newest.folder);
  const std::vector<SaveId>& lineage = newest.manifest.lineage;
  GW_ASSIGN(const auto series, ListSeries(disk, folder));
  OldCheckpoints old;
  NoteBases(newest.manifest, needed);
  int seen = 1;
  for (auto number = series.upper_bound(PlaceOf(newest.folder)); number != series.end(); ++number) {
    if (needed.contains(*number)) {
      ++seen;
      continue;
    }
    const std::string entry = PathIn(folder, EntryName(*number));
    if (!Continues(lineage, OwnerOf(disk, entry))) continue;
    auto read = ReadEntry(disk, entry);
    if (read.status().code() == Code::kNotFound) continue;
    // One that is damaged is of no use, so its bases are not spared for it.
    if (read.status().code() == Code::kDataLoss) continue;
    GW_RETURN_IF_ERROR(read);
    // Another checkpoint may have been copied over this one, and left its owner file in place.
    if (!Continues(lineage, read->manifest.id())) continue;
    if (++seen > keep) {
      old[*number] = {.bases = std::move(read->manifest.bases)};
    } else {
      NoteBases(read->manifest, needed);
    }
  }
  return old;
}

// A checkpoint that is not this job's to remove, such as a renamed one, may be built on old ones.
Status NoteOthersBases(Disk& disk, const std::string& folder, const OldCheckpoints& old,
                       Needed& needed) {
  GW_ASSIGN(const auto names, disk.List(folder));
  for (const std::string& name : names) {
    const auto number = NumberOfEntry(name);
    if (number &&
        (*number < old.rbegin()->first || old.contains(*number) || needed.contains(*number)))
      continue;
    if (const auto other = ReadEntry(disk, PathIn(folder, name)); other.ok())
      NoteBases(other->manifest, needed);
  }
  return {};
}

}  // namespace

Status WriteOwner(Disk& disk, const std::string& draft, SaveId save) {
  GW_ASSIGN(const auto real_path, RealPathOf(disk, draft));
  return WriteFile(disk, PathIn(draft, kOwnerName), OwnerText(save, real_path));
}

Status EmptyDraft(Disk& disk, const std::string& draft) {
  GW_RETURN_IF_ERROR(RealPathOf(disk, draft));
  GW_ASSIGN(const Listing listing, Listing::Of(disk, draft));
  if (listing.Has(kManifestName)) GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, kManifestName)));
  // A checkpoint must have become a draft for good before it loses a file.
  GW_RETURN_IF_ERROR(disk.SyncFolder(draft));
  for (const std::string& name : listing.names) {
    if (IsDataFile(name) || name.starts_with(kDraftMarkPrefix))
      GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, name)));
  }
  return {};
}

// The owner file goes after the data, so that a later save finishes a removal that was cut short.
Status RemoveDraft(Disk& disk, const std::string& draft) {
  GW_RETURN_IF_ERROR(EmptyDraft(disk, draft));
  GW_RETURN_IF_ERROR(disk.Remove(PathIn(draft, kOwnerName)));
  return disk.RemoveFolderIfEmpty(draft);
}

Status EmptyEndedDrafts(Disk& disk, const std::string& folder, std::span<const SaveId> lineage) {
  return ForEachEndedDraft(disk, folder, lineage, UINT64_MAX, EmptyDraft);
}

Status RemoveEndedDrafts(Disk& disk, const std::string& folder, std::span<const SaveId> lineage,
                         uint32_t end) {
  return ForEachEndedDraft(disk, folder, lineage, end, RemoveDraft);
}

Status RemoveOldCheckpoints(Disk& disk, const Checkpoint& newest, int keep) {
  const std::string folder = ParentOf(newest.folder);
  Needed needed;
  GW_ASSIGN(const OldCheckpoints old, FindOld(disk, newest, keep, needed));
  if (!old.empty()) GW_RETURN_IF_ERROR(NoteOthersBases(disk, folder, old, needed));
  Status first_error;
  // The newest goes first, so that no checkpoint is ever without its bases.
  for (const auto& [number, manifest] : old) {
    if (needed.contains(number)) continue;
    const Status removed = RemoveDraft(disk, PathIn(folder, EntryName(number)));
    if (removed.ok() || removed.code() == Code::kNotFound) continue;
    NoteBases(manifest, needed);
    if (first_error.ok()) first_error = removed;
  }
  return first_error;
}

}  // namespace gradwire::checkpoint
