#include "checkpoint/folder.h"

#include "base/limits.h"
#include "base/text.h"
#include "checkpoint/claim.h"
#include "checkpoint/pruning.h"

namespace gradwire::checkpoint {
namespace {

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

// Makes the draft a checkpoint.
Status WriteManifest(Disk& disk, const std::string& draft, std::string_view text) {
  GW_RETURN_IF_ERROR(disk.SyncFolder(draft));
  const std::string path = PathIn(draft, kManifestName);
  Status written = WriteFile(disk, path, text);
  if (written.ok()) written = disk.SyncFolder(draft);
  // It may read as whole now, and be torn after a crash.
  if (!written.ok()) (void)disk.Remove(path);
  return written;
}

Status RemoveDraftMark(Disk& disk, const std::string& entry) {
  GW_ASSIGN(const Listing listing, Listing::Of(disk, entry));
  const auto mark = listing.draft_mark();
  return mark ? disk.Remove(PathIn(entry, *mark)) : Status();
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
  GW_RETURN_IF_ERROR(WriteFile(disk, mark, disk.WriterName()));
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
  (void)EmptyEndedDrafts(disk, folder, lineage);
  GW_ASSIGN(auto draft, ClaimNumber(disk, folder, lineage.empty() ? 0 : lineage.front().run));
  Status status = lineage.empty() ? Status() : WriteOwner(disk, draft, lineage.front());
  if (status.ok()) status = disk.SyncFolder(draft);
  if (status.ok()) status = disk.SyncFolder(folder);
  if (!status.ok()) {
    (void)RemoveDraft(disk, draft);  // No writer has been given its number.
    return status;
  }
  (void)RemoveEndedDrafts(disk, folder, lineage, PlaceOf(draft));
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
  const std::string folder = ParentOf(draft);
  if (!HasBases(disk, folder, manifest.bases, manifest.partitions))
    return Fail(Code::kUnavailable, "a checkpoint that ", draft, " is built on has been removed");
  GW_RETURN_IF_ERROR(WriteManifest(disk, draft, text));
  for (const Status& status :
       {RemoveDraftMark(disk, draft),
        RemoveEndedDrafts(disk, folder, manifest.lineage, PlaceOf(draft)),
        keep > 0 ? RemoveOldCheckpoints(disk, {draft, manifest}, keep) : Status()}) {
    if (!status.ok()) return Committed{status};
  }
  return Committed{};
}

Status AbandonCheckpoint(Disk& disk, const std::string& draft) {
  const Status read = ReadEntry(disk, draft).status();
  return read.code() == Code::kNotFound ? EmptyDraft(disk, draft) : read;
}

Result<Checkpoint> WriteCheckpoint(Disk& disk, const std::string& folder, Manifest manifest,
                                   const std::function<Status(Checkpoint&)>& write) {
  GW_ASSIGN(const auto draft, BeginCheckpoint(disk, folder, {}));
  Checkpoint checkpoint{draft, std::move(manifest)};
  Status status = write(checkpoint);
  if (status.ok()) status = CommitCheckpoint(disk, draft, checkpoint.manifest, 0).status();
  if (status.ok()) return checkpoint;
  // Only this process was given the draft's number, so it may be used again.
  (void)AbandonCheckpoint(disk, draft);
  (void)disk.RemoveFolderIfEmpty(draft);
  return status;
}

}  // namespace gradwire::checkpoint
