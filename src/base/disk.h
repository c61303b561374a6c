// Files, behind an interface so that tests can lose unsynced writes and fail any operation.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/status.h"

namespace gradwire {

class WritableFile {
 public:
  virtual ~WritableFile() = default;
  virtual Status Append(std::span<const std::byte> bytes) = 0;
  virtual Status Sync() = 0;
  // Syncs and closes the file. A mounted bucket may upload it, or fail to, only now.
  virtual Status Finish() = 0;
};

class ReadableFile {
 public:
  virtual ~ReadableFile() = default;
  virtual uint64_t size() const = 0;
  // Fills all of `out`, or fails.
  virtual Status Read(uint64_t offset, std::span<std::byte> out) const = 0;
};

// Errors name the path. A missing path gives kNotFound, and any other failure kIoError.
class Disk {
 public:
  virtual ~Disk() = default;
  // Replaces any file at `path`.
  virtual Result<std::unique_ptr<WritableFile>> Create(const std::string& path) = 0;
  virtual Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) = 0;
  virtual Status Rename(const std::string& from, const std::string& to) = 0;
  // Removes a file, or a folder with its contents. A missing path is no error.
  virtual Status Remove(const std::string& path) = 0;
  // Makes the folder and its parents.
  virtual Status MakeFolder(const std::string& path) = 0;
  // Makes one folder, or gives kAlreadyExists. On a bucket, callers on two hosts may both succeed.
  virtual Status MakeNewFolder(const std::string& path) = 0;
  // Succeeds, and does nothing, if the folder is missing or is not empty.
  virtual Status RemoveFolderIfEmpty(const std::string& path) = 0;
  // Makes the creations, renames and removals in a folder durable.
  virtual Status SyncFolder(const std::string& path) = 0;
  // The names in a folder, sorted.
  virtual Result<std::vector<std::string>> List(const std::string& path) = 0;
  // The absolute path, with no link and no `..`, of something that exists.
  virtual Result<std::string> RealPath(const std::string& path) = 0;

  // A text that names this process among those of all hosts.
  virtual std::string WriterName() = 0;
  // Whether the file holds the WriterName of a process that has surely ended. Doubt gives false.
  virtual bool HasWriterGone(const std::string& path) = 0;
};

// The real file system. Safe on any thread. `on_read` is told the size of each read from a file.
std::unique_ptr<Disk> NewSystemDisk(std::function<void(uint64_t bytes)> on_read = {});

// A whole file, or kInvalidArgument if it is larger than `max_bytes`.
Result<std::string> ReadFile(Disk& disk, const std::string& path, size_t max_bytes);

Status AppendAndSync(WritableFile& file, std::string_view bytes);

// Writes a new file, and syncs it but not its folder.
Status WriteFile(Disk& disk, const std::string& path, std::string_view bytes);

// After a crash at any point, `folder/name` holds either all the old bytes or all the new ones.
Status ReplaceFile(Disk& disk, const std::string& folder, const std::string& name,
                   std::string_view bytes);

}  // namespace gradwire
