// A Disk in memory that can crash, fill up and fail. Safe on any thread. It must outlive its files.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/disk.h"
#include "base/mutex.h"
#include "base/text.h"

namespace gradwire {

class MemoryDisk final : public Disk {
 public:
  // A file system may write out a folder's changes before they are synced, and before the data.
  enum class Folders : uint8_t { kAsSynced, kAsTheyAre };

  // Forgets the bytes that were not synced, and ends all writers and any injected failure.
  void Crash(Folders folders = Folders::kAsSynced) {
    const MutexLock lock(mutex_);
    if (folders == Folders::kAsSynced) {
      entries_.clear();
      for (const auto& [path, file] : synced_entries_) {
        if (IsFolder(ParentOf(path))) entries_[path] = file;
      }
    }
    for (const auto& [path, file] : entries_) {
      if (file != nullptr) file->bytes.resize(file->synced);
    }
    synced_entries_ = entries_;
    ++crashes_;
    failures_ = 0;
  }

  // How many operations have tried to change the disk. Reads do not count.
  uint64_t operations() const {
    const MutexLock lock(mutex_);
    return operations_;
  }

  uint64_t bytes_written() const {
    const MutexLock lock(mutex_);
    return bytes_written_;
  }

  // Lets `successes` more such operations pass, then fails the next `failures`. A failed Append
  // writes half of its bytes.
  void FailAfter(uint64_t successes, uint64_t failures = 1) {
    const MutexLock lock(mutex_);
    first_failure_ = operations_ + successes;
    failures_ = failures;
  }

  // Appends fail once the files hold this much.
  void SetCapacity(uint64_t bytes) {
    const MutexLock lock(mutex_);
    capacity_ = bytes;
  }

  Result<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("create", path));
    const std::string key = KeyOf(path);
    if (!IsFolder(ParentOf(key))) return Missing("create", path);
    if (IsFolder(key)) return WrongKind("create", path);
    auto& file = entries_[key];
    if (file == nullptr) file = std::make_shared<File>();
    *file = {};
    return std::make_unique<Handle>(*this, file, path);
  }

  Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    const MutexLock lock(mutex_);
    const auto found = entries_.find(KeyOf(path));
    if (found == entries_.end()) return Missing("open", path);
    if (found->second == nullptr) return WrongKind("open", path);
    return std::make_unique<Handle>(*this, found->second, path);
  }

  // This disk renames only files.
  Status Rename(const std::string& from, const std::string& to) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("rename", from));
    if (!entries_.contains(KeyOf(from)) || !IsFolder(ParentOf(KeyOf(to))))
      return Missing("rename", from);
    if (IsFolder(KeyOf(from)) || IsFolder(KeyOf(to))) return WrongKind("rename", from);
    auto file = std::move(entries_.extract(KeyOf(from)).mapped());
    entries_[KeyOf(to)] = std::move(file);
    return {};
  }

  Status Remove(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("remove", path));
    EraseTree(entries_, KeyOf(path));
    return {};
  }

  Status MakeFolder(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("make the folder", path));
    std::vector<std::string> missing;
    for (std::string key = KeyOf(path); !IsFolder(key); key = ParentOf(key)) {
      if (entries_.contains(key)) return WrongKind("make the folder", path);
      missing.push_back(key);
    }
    for (const std::string& key : missing) entries_[key] = nullptr;
    return {};
  }

  Status MakeNewFolder(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("make the folder", path));
    const std::string key = KeyOf(path);
    if (!IsFolder(ParentOf(key))) return Missing("make the folder", path);
    if (entries_.emplace(key, nullptr).second) return {};
    return Fail(Code::kAlreadyExists, path, " exists");
  }

  Status RemoveFolderIfEmpty(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("remove", path));
    const std::string key = KeyOf(path);
    if (entries_.contains(key) && !IsFolder(key)) return WrongKind("remove", path);
    if (ChildrenOf(entries_, key).empty()) entries_.erase(key);
    return {};
  }

  Status SyncFolder(const std::string& path) override {
    const MutexLock lock(mutex_);
    GW_RETURN_IF_ERROR(Attempt("sync", path));
    const std::string folder = KeyOf(path);
    if (!IsFolder(folder)) return Missing("sync", path);
    for (const std::string& key : ChildrenOf(synced_entries_, folder)) {
      if (!entries_.contains(key)) EraseTree(synced_entries_, key);
    }
    for (const std::string& key : ChildrenOf(entries_, folder))
      synced_entries_[key] = entries_[key];
    return {};
  }

  Result<std::vector<std::string>> List(const std::string& path) override {
    const MutexLock lock(mutex_);
    const std::string folder = KeyOf(path);
    if (!IsFolder(folder))
      return entries_.contains(folder) ? WrongKind("list", path) : Missing("list", path);
    std::vector<std::string> names = ChildrenOf(entries_, folder);
    for (std::string& name : names) name.erase(0, folder.size() + 1);
    return names;
  }

  // This disk has no links.
  Result<std::string> RealPath(const std::string& path) override {
    const MutexLock lock(mutex_);
    const std::string key = KeyOf(path);
    if (!key.empty() && !entries_.contains(key)) return Missing("find", path);
    return key.empty() ? "/" : key;
  }

  std::string WriterName() override {
    const MutexLock lock(mutex_);
    return StrCat("the writer after ", crashes_, " crashes");
  }

  bool HasWriterGone(const std::string& path) override {
    const auto name = ReadFile(*this, path, SIZE_MAX);
    return name.ok() && *name != WriterName();
  }

 private:
  struct File {
    std::string bytes;
    size_t synced = 0;
  };
  // By absolute path; a folder is null. The root, which is also the working folder, is "".
  using Entries = std::map<std::string, std::shared_ptr<File>>;

  class Handle final : public WritableFile, public ReadableFile {
   public:
    Handle(MemoryDisk& disk, std::shared_ptr<File> file, std::string path)
        : disk_(disk), file_(std::move(file)), path_(std::move(path)), size_(file_->bytes.size()) {}

    Status Append(std::span<const std::byte> bytes) override {
      const MutexLock lock(disk_.mutex_);
      Status status = disk_.Attempt("write", path_);
      const size_t count = std::min<uint64_t>(bytes.size() / (status.ok() ? 1 : 2), disk_.Room());
      file_->bytes += std::string_view(reinterpret_cast<const char*>(bytes.data()), count);
      disk_.bytes_written_ += count;
      if (!status.ok() || count == bytes.size()) return status;
      return Fail(Code::kIoError, "cannot write ", path_, ": No space left on device");
    }

    Status Sync() override {
      const MutexLock lock(disk_.mutex_);
      GW_RETURN_IF_ERROR(disk_.Attempt("sync", path_));
      file_->synced = file_->bytes.size();
      return {};
    }

    Status Finish() override { return Sync(); }

    uint64_t size() const override { return size_; }

    Status Read(uint64_t offset, std::span<std::byte> out) const override {
      const MutexLock lock(disk_.mutex_);
      if (out.empty()) return {};
      if (offset > file_->bytes.size() || out.size() > file_->bytes.size() - offset) {
        return Fail(Code::kIoError, "cannot read ", path_, ": it ends at byte ",
                    file_->bytes.size());
      }
      std::memcpy(out.data(), &file_->bytes[offset], out.size());
      return {};
    }

   private:
    MemoryDisk& disk_;
    std::shared_ptr<File> file_;
    std::string path_;
    uint64_t size_;
  };

  static std::string KeyOf(const std::string& path) {
    const bool normal = path.starts_with('/') && !path.ends_with('/') &&
                        path.find("/.") == std::string::npos &&
                        path.find("//") == std::string::npos;
    if (normal) return path;
    std::string key = (std::filesystem::path("/") / path).lexically_normal();
    if (key.ends_with('/')) key.pop_back();
    return key;
  }
  static std::string ParentOf(const std::string& key) { return key.substr(0, key.rfind('/')); }

  static std::vector<std::string> ChildrenOf(const Entries& entries, const std::string& folder) {
    std::vector<std::string> keys;
    const std::string prefix = folder + "/";
    for (auto next = entries.lower_bound(prefix);
         next != entries.end() && next->first.starts_with(prefix); ++next) {
      if (next->first.find('/', prefix.size()) == std::string::npos) keys.push_back(next->first);
    }
    return keys;
  }

  static void EraseTree(Entries& entries, const std::string& key) {
    const std::string prefix = key + "/";
    std::erase_if(entries, [&](const auto& entry) {
      return entry.first == key || entry.first.starts_with(prefix);
    });
  }

  static Status Missing(std::string_view verb, const std::string& path) {
    return Fail(Code::kNotFound, "cannot ", verb, " ", path, ": No such file or directory");
  }
  static Status WrongKind(std::string_view verb, const std::string& path) {
    return Fail(Code::kIoError, "cannot ", verb, " ", path, ": a file and a folder are mixed up");
  }

  bool IsFolder(const std::string& key) const GW_REQUIRES(mutex_) {
    const auto found = entries_.find(key);
    return key.empty() || (found != entries_.end() && found->second == nullptr);
  }

  uint64_t Room() const GW_REQUIRES(mutex_) {
    uint64_t used = 0;
    for (const auto& [key, file] : entries_) used += file == nullptr ? 0 : file->bytes.size();
    return capacity_ - std::min(used, capacity_);
  }

  Status Attempt(std::string_view verb, const std::string& path) GW_REQUIRES(mutex_) {
    const uint64_t number = operations_++;
    if (number < first_failure_ || number - first_failure_ >= failures_) return {};
    return Fail(Code::kIoError, "cannot ", verb, " ", path, ": Input/output error");
  }

  mutable Mutex mutex_;
  Entries entries_ GW_GUARDED_BY(mutex_);
  Entries synced_entries_ GW_GUARDED_BY(mutex_);
  uint64_t crashes_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t operations_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t bytes_written_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t first_failure_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t failures_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t capacity_ GW_GUARDED_BY(mutex_) = UINT64_MAX;
};

}  // namespace gradwire
