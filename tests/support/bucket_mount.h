// A Disk with the strictest rules of the programs that mount a bucket. It is for one thread.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "base/disk.h"
#include "base/text.h"

namespace gradwire {

// The objects, by their absolute paths. A folder is only the start of such a path.
using Bucket = std::map<std::string, std::string>;

// One host's view of a bucket. A file appears when it is finished, and cannot be written again or
// renamed. An empty folder exists only on the host that made it. Paths are absolute and normal.
class BucketMount : public Disk {
 public:
  BucketMount(Bucket& bucket, std::string host) : bucket_(bucket), host_(std::move(host)) {}

  Result<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    if (!IsFolder(ParentOf(path))) return Missing(path);
    if (bucket_.contains(path)) return Refused("overwrite", path);
    return std::make_unique<Upload>(bucket_, path);
  }

  Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    if (!bucket_.contains(path)) return Missing(path);
    return std::make_unique<Download>(bucket_, path);
  }

  Status Rename(const std::string& from, const std::string& /*to*/) override {
    return Refused("rename", from);
  }

  Status Remove(const std::string& path) override {
    const auto is_under = [&](const std::string& key) {
      return (key + "/").starts_with(path + "/");
    };
    std::erase_if(bucket_, [&](const auto& object) { return is_under(object.first); });
    std::erase_if(own_folders_, is_under);
    return {};
  }

  Status MakeFolder(const std::string& path) override {
    for (std::string own = path; !IsFolder(own); own = ParentOf(own)) own_folders_.insert(own);
    return {};
  }

  Status MakeNewFolder(const std::string& path) override {
    if (IsFolder(path)) return Fail(Code::kAlreadyExists, path, " exists");
    return IsFolder(ParentOf(path)) ? MakeFolder(path) : Missing(path);
  }

  Status RemoveFolderIfEmpty(const std::string& path) override {
    if (NamesIn(path).empty()) own_folders_.erase(path);
    return {};
  }

  Status SyncFolder(const std::string& path) override { return List(path).status(); }

  Result<std::vector<std::string>> List(const std::string& path) override {
    if (!IsFolder(path)) return Missing(path);
    const std::set<std::string> names = NamesIn(path);
    return std::vector(names.begin(), names.end());
  }

  Result<std::string> RealPath(const std::string& path) override {
    if (IsFolder(path) || bucket_.contains(path)) return path;
    return Missing(path);
  }

  std::string WriterName() override { return host_; }
  bool HasWriterGone(const std::string& /*path*/) override { return false; }

 private:
  class Upload final : public WritableFile {
   public:
    Upload(Bucket& bucket, std::string path) : bucket_(bucket), path_(std::move(path)) {}

    Status Append(std::span<const std::byte> bytes) override {
      if (complete_) return Refused("append to", path_);
      bytes_ += std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
      return {};
    }
    // Mountpoint completes the upload at a sync, and the others only as the file is closed.
    Status Sync() override {
      complete_ = true;
      return {};
    }
    Status Finish() override {
      bucket_[path_] = bytes_;
      return Sync();
    }

   private:
    Bucket& bucket_;
    std::string path_;
    std::string bytes_;
    bool complete_ = false;
  };

  class Download final : public ReadableFile {
   public:
    Download(const Bucket& bucket, std::string path)
        : bucket_(bucket), path_(std::move(path)), size_(bucket.at(path_).size()) {}

    uint64_t size() const override { return size_; }
    // Having a file open does not keep it.
    Status Read(uint64_t offset, std::span<std::byte> out) const override {
      if (!bucket_.contains(path_) || offset + out.size() > size_) return Refused("read", path_);
      if (!out.empty()) std::memcpy(out.data(), &bucket_.at(path_)[offset], out.size());
      return {};
    }

   private:
    const Bucket& bucket_;
    std::string path_;
    uint64_t size_;
  };

  static std::string ParentOf(const std::string& path) { return path.substr(0, path.rfind('/')); }
  static Status Missing(const std::string& path) {
    return Fail(Code::kNotFound, path, ": No such file or directory");
  }
  static Status Refused(std::string_view verb, const std::string& path) {
    return Fail(Code::kIoError, "cannot ", verb, " ", path, ": Operation not permitted");
  }

  std::set<std::string> NamesIn(const std::string& folder) const {
    const std::string prefix = folder == "/" ? folder : folder + "/";
    std::set<std::string> names;
    const auto note = [&](std::string_view path) {
      if (!path.starts_with(prefix)) return;
      path.remove_prefix(prefix.size());
      names.emplace(path.substr(0, path.find('/')));
    };
    for (const auto& [path, bytes] : bucket_) note(path);
    for (const std::string& path : own_folders_) note(path);
    return names;
  }

  bool IsFolder(const std::string& path) const {
    return path.size() <= 1 || own_folders_.contains(path) || !NamesIn(path).empty();
  }

  Bucket& bucket_;
  std::string host_;
  std::set<std::string> own_folders_;
};

}  // namespace gradwire
