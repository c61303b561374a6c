// A user's folder holds a numbered series of entries, each a folder of its own. An entry is a
// draft until it has a whole manifest, so a failure at any point leaves the earlier ones whole.
//
// Everything here works on a mounted bucket, which can only write a new file from start to end,
// read, list and delete. So a manifest is written under its own name, and may be seen in part. A
// mark in the draft tells such a manifest from one that was damaged later.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "base/disk.h"
#include "checkpoint/manifest.h"
#include "gradwire/status.h"

namespace gradwire::checkpoint {

inline constexpr const char* kManifestName = "manifest.json";
// A file whose name begins so is in a draft while its save may still commit.
inline constexpr const char* kDraftMarkPrefix = "draft-";

std::string PathIn(const std::string& folder, const std::string& name);
std::string ParentOf(const std::string& folder);
std::string NameOf(const std::string& folder);

std::string EntryName(uint64_t number);
std::optional<uint32_t> NumberOfEntry(const std::string& name);
// The number in the path of an entry. One that was renamed has 0, and so comes before all others.
uint32_t PlaceOf(const std::string& entry);
// Whether a save gives this name to a file of rows or of a worker's state.
bool IsDataFile(const std::string& name);

// The numbers that are in use under `folder`, highest first.
using Series = std::set<uint32_t, std::greater<>>;
Result<Series> ListSeries(Disk& disk, const std::string& folder);

// The names in one entry.
struct Listing {
  static Result<Listing> Of(Disk& disk, const std::string& entry);
  bool Has(const std::string& name) const;
  std::optional<std::string> draft_mark() const;

  std::vector<std::string> names;
};

// Reads an entry's manifest, but not those of its bases. A draft gives kNotFound, or kUnavailable
// if it has a manifest that cannot be read, as some mounts say of a file that is being written.
Result<Checkpoint> ReadEntry(Disk& disk, const std::string& entry);

// As ReadEntry, for the newest checkpoint under `folder`, or else for `folder` itself. Gives
// kNotFound only if there is none: a damaged one is refused, not passed over.
Result<Checkpoint> FindCheckpoint(Disk& disk, const std::string& folder);
// Reads the manifests of the checkpoint's bases. A missing one is kDataLoss, and is named.
Status ReadBases(Disk& disk, Checkpoint& checkpoint);
// FindCheckpoint, and then ReadBases.
Result<Checkpoint> OpenCheckpoint(Disk& disk, const std::string& folder);

// Whether each of `bases` is still under `folder`, with a file for each of `partitions`.
bool HasBases(Disk& disk, const std::string& folder, std::span<const Base> bases,
              uint32_t partitions);

}  // namespace gradwire::checkpoint
