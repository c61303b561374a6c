#include "checkpoint/series.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/json.h"

namespace gradwire::checkpoint {
namespace {

// The number from which `name_of` makes exactly `name`.
template <typename NameOf>
std::optional<uint32_t> NumberIn(const std::string& name, NameOf name_of) {
  uint32_t number = 0;
  std::from_chars(name.data() + (name.rfind('-') + 1), name.data() + name.size(), number);
  return name == name_of(number) ? std::optional(number) : std::nullopt;
}

bool IsDraft(const Status& read) {
  return read.code() == Code::kNotFound || read.code() == Code::kUnavailable;
}

Result<Checkpoint> FindNewest(Disk& disk, const std::string& folder) {
  GW_ASSIGN(const auto series, ListSeries(disk, folder));
  std::optional<Checkpoint> newest;
  uint32_t place = 0;  // Where `newest` stands in the series. A copy stands where its source does.
  for (const uint32_t number : series) {
    if (newest && number <= place) break;
    auto entry = ReadEntry(disk, PathIn(folder, EntryName(number)));
    if (IsDraft(entry.status())) continue;
    GW_RETURN_IF_ERROR(entry);
    const uint32_t own = std::min(number, entry->manifest.copy_of.value_or(number));
    if (newest && own <= place) continue;
    newest = std::move(*entry);
    place = own;
  }
  if (newest) return std::move(*newest);
  auto itself = ReadEntry(disk, folder);
  if (!IsDraft(itself.status())) return itself;
  return Fail(Code::kNotFound, "there is no committed checkpoint in ", folder);
}

bool IsSave(const Result<Checkpoint>& entry, SaveId save) {
  return entry.ok() && entry->manifest.id() == save;
}

// A base that has been renamed, as one is to be kept for good, is found among the other entries.
Result<Checkpoint> ReadBase(Disk& disk, const Checkpoint& checkpoint, const Base& base) {
  GW_ASSIGN(const std::string real, disk.RealPath(checkpoint.folder));
  const std::string folder = ParentOf(real);
  const std::string path = PathIn(folder, EntryName(base.number));
  auto named = ReadEntry(disk, path);
  if (IsSave(named, base.save) || (!named.ok() && !IsDraft(named.status()))) return named;
  GW_ASSIGN(const auto names, disk.List(folder));
  for (const std::string& name : names) {
    if (auto other = ReadEntry(disk, PathIn(folder, name)); IsSave(other, base.save)) return other;
  }
  return Fail(Code::kDataLoss, checkpoint.folder, " is incremental and needs ", path, ", which ",
              named.ok() ? "is now another checkpoint" : "is missing",
              "; put it back, or name a checkpoint from before it. To move an incremental "
              "checkpoint, use `gradwire checkpoint compact`");
}

}  // namespace

std::string PathIn(const std::string& folder, const std::string& name) {
  return std::filesystem::path(folder) / name;
}

std::string ParentOf(const std::string& folder) {
  const std::filesystem::path path(folder);
  const std::string parent = (path.has_filename() ? path : path.parent_path()).parent_path();
  return parent.empty() ? "." : parent;
}

std::string NameOf(const std::string& folder) { return std::filesystem::path(folder).filename(); }

std::string EntryName(uint64_t number) { return fmt::format("gradwire-checkpoint-{:06}", number); }

std::optional<uint32_t> NumberOfEntry(const std::string& name) { return NumberIn(name, EntryName); }

uint32_t PlaceOf(const std::string& entry) { return NumberOfEntry(NameOf(entry)).value_or(0); }

bool IsDataFile(const std::string& name) {
  return NumberIn(name, ShardFileName) || NumberIn(name, WorkerFileName);
}

Result<Series> ListSeries(Disk& disk, const std::string& folder) {
  GW_ASSIGN(const auto names, disk.List(folder));
  Series series;
  for (const std::string& name : names) {
    if (const auto number = NumberOfEntry(name)) series.insert(*number);
  }
  return series;
}

Result<Listing> Listing::Of(Disk& disk, const std::string& entry) {
  GW_ASSIGN(auto listed, disk.List(entry));
  return Listing{std::move(listed)};
}

bool Listing::Has(const std::string& name) const { return std::ranges::binary_search(names, name); }

std::optional<std::string> Listing::draft_mark() const {
  const auto found = std::ranges::lower_bound(names, std::string(kDraftMarkPrefix));
  if (found == names.end() || !found->starts_with(kDraftMarkPrefix)) return std::nullopt;
  return *found;
}

Result<Checkpoint> ReadEntry(Disk& disk, const std::string& entry) {
  // The mark is looked for first. If it has gone, the manifest was whole by then.
  GW_ASSIGN(const Listing listing, Listing::Of(disk, entry));
  Status draft = Fail(Code::kNotFound, entry, " is a draft");
  if (!listing.Has(kManifestName)) return draft;
  const std::string path = PathIn(entry, kManifestName);
  const auto text = ReadFile(disk, path, limits::kCheckpointJsonBytes);
  if (text.status().code() == Code::kIoError && listing.draft_mark())
    return Status(Code::kUnavailable, std::string(text.status().message()));
  GW_RETURN_IF_ERROR(text);
  auto manifest = DecodeManifest(*text, path);
  if (!manifest.ok() && listing.draft_mark() && !ParseJson(*text).ok()) return draft;
  GW_RETURN_IF_ERROR(manifest);
  return Checkpoint{entry, std::move(*manifest)};
}

Result<Checkpoint> FindCheckpoint(Disk& disk, const std::string& folder) {
  // A running job may commit one checkpoint and prune the one before it during this search. That
  // must not read as an empty folder, since the caller would then start anew.
  constexpr int kAttempts = 3;
  for (int attempt = 1;; ++attempt) {
    auto checkpoint = FindNewest(disk, folder);
    if (checkpoint.status().code() != Code::kNotFound || attempt == kAttempts) return checkpoint;
  }
}

Status ReadBases(Disk& disk, Checkpoint& checkpoint) {
  const auto partitions = [](const Checkpoint& link) {
    std::vector<uint32_t> numbers;
    numbers.reserve(link.manifest.shards.size());
    for (const ShardFile& shard : link.manifest.shards) numbers.push_back(shard.partition);
    return numbers;
  };
  // A base may have been replaced by its compacted copy, which ends the chain early.
  for (const Checkpoint* link = &checkpoint; !link->manifest.bases.empty();) {
    auto base = ReadBase(disk, checkpoint, link->manifest.bases.front());
    if (base.status().code() == Code::kNotFound)
      return Fail(Code::kDataLoss, checkpoint.folder, " has been removed");
    GW_RETURN_IF_ERROR(base);
    if (partitions(*base) != partitions(checkpoint) ||
        base->manifest.bases.size() >= link->manifest.bases.size()) {
      return Damaged(link->folder, "it does not continue " + base->folder);
    }
    link = &checkpoint.bases.emplace_back(std::move(*base));
  }
  return {};
}

Result<Checkpoint> OpenCheckpoint(Disk& disk, const std::string& folder) {
  GW_ASSIGN(auto checkpoint, FindCheckpoint(disk, folder));
  GW_RETURN_IF_ERROR(ReadBases(disk, checkpoint));
  return checkpoint;
}

bool HasBases(Disk& disk, const std::string& folder, std::span<const Base> bases,
              uint32_t partitions) {
  const auto is_there = [&](const Base& base) {
    const auto listing = Listing::Of(disk, PathIn(folder, EntryName(base.number)));
    bool whole = listing.ok() && listing->Has(kManifestName);
    for (uint32_t partition = 0; whole && partition < partitions; ++partition)
      whole = listing->Has(ShardFileName(partition));
    return whole;
  };
  // If the folder was emptied, another job may have used the numbers again.
  return bases.empty() ||
         (IsSave(ReadEntry(disk, PathIn(folder, EntryName(bases[0].number))), bases[0].save) &&
          std::ranges::all_of(bases, is_there));
}

}  // namespace gradwire::checkpoint
