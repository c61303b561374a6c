#include "base/disk.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <map>
#include <system_error>

#include "base/descriptor.h"
#include "base/kernel_files.h"
#include "base/mutex.h"
#include "base/text.h"

namespace gradwire {
namespace {

Status DiskError(std::string_view verb, const std::string& path, std::error_code error) {
  if (!error) return {};
  const bool missing = error == std::errc::no_such_file_or_directory;
  return Fail(missing ? Code::kNotFound : Code::kIoError, "cannot ", verb, " ", path, ": ",
              ErrnoText(error.value()));
}

Status DiskErrno(std::string_view verb, const std::string& path) {
  return DiskError(verb, path, {errno, std::generic_category()});
}

// An id, possibly empty, that is equal for processes that share a kernel and so see the same locks.
std::string KernelId() {
  const auto words = WordsOfFile("/proc/sys/kernel/random/boot_id");
  return words.empty() ? "" : words.front();
}

class SystemFile final : public WritableFile, public ReadableFile {
 public:
  SystemFile(Descriptor fd, std::string path, uint64_t size)
      : fd_(std::move(fd)), path_(std::move(path)), size_(size) {}

  Status Append(std::span<const std::byte> bytes) override {
    while (!bytes.empty()) {
      const ssize_t written = ::write(fd_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return DiskErrno("write", path_);
      if (written > 0) bytes = bytes.subspan(written);
    }
    return {};
  }

  Status Sync() override { return ::fsync(fd_.get()) == 0 ? Status() : DiskErrno("sync", path_); }

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<std::byte> out) const override {
    while (!out.empty()) {
      const ssize_t got = ::pread(fd_.get(), out.data(), out.size(), static_cast<off_t>(offset));
      if (got == 0)
        return Fail(Code::kIoError, "cannot read ", path_, ": it ends at byte ", offset);
      if (got < 0 && errno != EINTR) return DiskErrno("read", path_);
      if (got > 0) {
        out = out.subspan(got);
        offset += got;
      }
    }
    return {};
  }

 private:
  Descriptor fd_;
  std::string path_;
  uint64_t size_;
};

class SystemDisk final : public Disk {
 public:
  Result<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    Descriptor fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd.valid()) return DiskErrno("create", path);
    return std::make_unique<SystemFile>(std::move(fd), path, 0);
  }

  Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat info{};
    if (!fd.valid() || ::fstat(fd.get(), &info) != 0) return DiskErrno("open", path);
    return std::make_unique<SystemFile>(std::move(fd), path, info.st_size);
  }

  Status Rename(const std::string& from, const std::string& to) override {
    return ::rename(from.c_str(), to.c_str()) == 0 ? Status() : DiskErrno("rename", from);
  }

  Status Remove(const std::string& path) override {
    Unlock(path);
    std::error_code error;
    std::filesystem::remove_all(path, error);
    return DiskError("remove", path, error);
  }

  Status MakeFolder(const std::string& path) override {
    std::error_code error;
    std::filesystem::create_directories(path, error);
    return DiskError("make the folder", path, error);
  }

  Status MakeNewFolder(const std::string& path) override {
    if (::mkdir(path.c_str(), 0777) == 0) return {};
    if (errno == EEXIST) return Fail(Code::kAlreadyExists, path, " exists");
    return DiskErrno("make the folder", path);
  }

  Status RemoveFolderIfEmpty(const std::string& path) override {
    if (::rmdir(path.c_str()) == 0 || errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST) {
      return {};
    }
    return DiskErrno("remove", path);
  }

  Status SyncFolder(const std::string& path) override {
    const Descriptor fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // A folder that may be entered but not listed, such as many a /home, cannot be synced.
    if (!fd.valid() && errno == EACCES) return {};
    return fd.valid() && ::fsync(fd.get()) == 0 ? Status() : DiskErrno("sync", path);
  }

  Result<std::vector<std::string>> List(const std::string& path) override {
    std::vector<std::string> names;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(path, error), end; !error && entry != end;
         entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
    GW_RETURN_IF_ERROR(DiskError("list", path, error));
    std::ranges::sort(names);
    return names;
  }

  Result<std::string> RealPath(const std::string& path) override {
    std::error_code error;
    std::string real = std::filesystem::canonical(path, error);
    GW_RETURN_IF_ERROR(DiskError("find", path, error));
    return real;
  }

  Status CreateLock(const std::string& path) override {
    Descriptor fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd.valid()) return DiskErrno("create", path);
    // Without locks the file is removed, since a missing file never reads as abandoned.
    const struct flock whole{.l_type = F_WRLCK};
    if (::fcntl(fd.get(), F_OFD_SETLK, &whole) != 0) return Remove(path);
    auto file = std::make_unique<SystemFile>(std::move(fd), path, 0);
    const std::string kernel = KernelId();
    GW_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(kernel))));
    const MutexLock lock(mutex_);
    locks_[path] = std::move(file);
    return {};
  }

  void Unlock(const std::string& path) override {
    const MutexLock lock(mutex_);
    locks_.erase(path);
  }

  bool IsLockAbandoned(const std::string& path) override {
    const Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct flock holder{.l_type = F_WRLCK};
    if (!fd.valid() || ::fcntl(fd.get(), F_OFD_GETLK, &holder) != 0 || holder.l_type != F_UNLCK) {
      return false;
    }
    const auto kernel = ReadFile(*this, path, 64);
    if (kernel.ok() && !kernel->empty() && *kernel == KernelId()) return true;
    // Some network mounts hide one host's locks from another, so such a file must also be old.
    std::error_code error;
    const auto made = std::filesystem::last_write_time(path, error);
    return !error && std::filesystem::file_time_type::clock::now() - made > std::chrono::days(1);
  }

 private:
  Mutex mutex_;
  std::map<std::string, std::unique_ptr<SystemFile>> locks_ GW_GUARDED_BY(mutex_);
};

}  // namespace

std::unique_ptr<Disk> NewSystemDisk() { return std::make_unique<SystemDisk>(); }

Result<std::string> ReadFile(Disk& disk, const std::string& path, size_t max_bytes) {
  GW_ASSIGN(auto file, disk.Open(path));
  const uint64_t size = file->size();
  if (size > max_bytes) {
    return Fail(Code::kInvalidArgument, path, " has ", size, " bytes; the limit is ", max_bytes);
  }
  std::string bytes(size, '\0');
  GW_RETURN_IF_ERROR(file->Read(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

Status AppendAndSync(WritableFile& file, std::string_view bytes) {
  GW_RETURN_IF_ERROR(file.Append(std::as_bytes(std::span(bytes))));
  return file.Sync();
}

Status ReplaceFile(Disk& disk, const std::string& folder, const std::string& name,
                   std::string_view bytes) {
  const std::string path = folder + "/" + name;
  const std::string draft = path + ".tmp";
  GW_ASSIGN(auto file, disk.Create(draft));
  GW_RETURN_IF_ERROR(AppendAndSync(*file, bytes));
  GW_RETURN_IF_ERROR(disk.Rename(draft, path));
  return disk.SyncFolder(folder);
}

}  // namespace gradwire
