#include "base/disk.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <system_error>

#include "base/descriptor.h"
#include "base/kernel_files.h"
#include "base/process.h"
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

// This is equal for processes that see each other's ids. It is empty if the kernel does not say.
std::string PidSpace() {
  const auto boot = WordsOfFile("/proc/sys/kernel/random/boot_id");
  return boot.empty() || PidNamespace() == 0 ? "" : StrCat(boot.front(), "/", PidNamespace());
}

// Whether `error` is how a mounted bucket refuses an operation that it does not have.
bool Unsupported(int error) {
  return error == ENOSYS || error == ENOTSUP || error == EINVAL || error == EPERM;
}

constexpr uint64_t kWriteBehindBytes = 4 << 20;

using OnRead = std::function<void(uint64_t bytes)>;

class SystemFile final : public WritableFile, public ReadableFile {
 public:
  SystemFile(Descriptor fd, std::string path, uint64_t size = 0, OnRead on_read = {})
      : fd_(std::move(fd)), path_(std::move(path)), size_(size), on_read_(std::move(on_read)) {}

  Status Append(std::span<const std::byte> bytes) override {
    unsent_ += bytes.size();
    while (!bytes.empty()) {
      const ssize_t written = ::write(fd_.get(), bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return DiskErrno("write", path_);
      if (written > 0) bytes = bytes.subspan(written);
    }
    // This hint lets the disk begin before the sync, which reports any error.
    if (unsent_ >= kWriteBehindBytes) {
      ::sync_file_range(fd_.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
      unsent_ = 0;
    }
    return {};
  }

  Status Sync() override { return ::fsync(fd_.get()) == 0 ? Status() : DiskErrno("sync", path_); }

  Status Finish() override {
    GW_RETURN_IF_ERROR(Sync());
    return fd_.Close() ? Status() : DiskErrno("close", path_);
  }

  uint64_t size() const override { return size_; }

  Status Read(uint64_t offset, std::span<std::byte> out) const override {
    if (on_read_) on_read_(out.size());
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
  OnRead on_read_;
  uint64_t unsent_ = 0;  // Bytes appended since the disk was last told to write.
};

class SystemDisk final : public Disk {
 public:
  explicit SystemDisk(OnRead on_read) : on_read_(std::move(on_read)) {}

  Result<std::unique_ptr<WritableFile>> Create(const std::string& path) override {
    Descriptor fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    if (!fd.valid()) return DiskErrno("create", path);
    return std::make_unique<SystemFile>(std::move(fd), path);
  }

  Result<std::unique_ptr<ReadableFile>> Open(const std::string& path) override {
    Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    struct stat info{};
    if (!fd.valid() || ::fstat(fd.get(), &info) != 0) return DiskErrno("open", path);
    return std::make_unique<SystemFile>(std::move(fd), path, info.st_size, on_read_);
  }

  Status Rename(const std::string& from, const std::string& to) override {
    return ::rename(from.c_str(), to.c_str()) == 0 ? Status() : DiskErrno("rename", from);
  }

  Status Remove(const std::string& path) override {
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
    // A bucket's folder goes by itself, with its last file.
    if (::rmdir(path.c_str()) == 0 || errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST ||
        Unsupported(errno)) {
      return {};
    }
    return DiskErrno("remove", path);
  }

  Status SyncFolder(const std::string& path) override {
    const Descriptor fd(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
    // A folder that may be entered but not listed, such as many a /home, cannot be synced.
    if (!fd.valid() && errno == EACCES) return {};
    const bool synced = fd.valid() && (::fsync(fd.get()) == 0 || Unsupported(errno));
    return synced ? Status() : DiskErrno("sync", path);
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

  std::string WriterName() override { return StrCat(::getpid(), " ", PidSpace(), "\n"); }

  bool HasWriterGone(const std::string& path) override {
    const auto name = ReadFile(*this, path, 256);
    if (!name.ok()) return false;
    const std::vector<std::string> words = Split(*name, " \n");
    const auto pid = words.size() == 2 ? ParseDecimal<pid_t>(words[0]) : std::nullopt;
    if (pid > 0 && words[1] == PidSpace()) return ::kill(pid.value_or(0), 0) != 0 && errno == ESRCH;
    // Nothing shows whether a process on another host lives, but no save takes this long.
    std::error_code error;
    const auto made = std::filesystem::last_write_time(path, error);
    return !error && std::filesystem::file_time_type::clock::now() - made > std::chrono::days(1);
  }

 private:
  const OnRead on_read_;
};

}  // namespace

std::unique_ptr<Disk> NewSystemDisk(std::function<void(uint64_t bytes)> on_read) {
  return std::make_unique<SystemDisk>(std::move(on_read));
}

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

Status WriteFile(Disk& disk, const std::string& path, std::string_view bytes) {
  GW_ASSIGN(const auto file, disk.Create(path));
  GW_RETURN_IF_ERROR(file->Append(std::as_bytes(std::span(bytes))));
  return file->Finish();
}

Status ReplaceFile(Disk& disk, const std::string& folder, const std::string& name,
                   std::string_view bytes) {
  const std::string path = folder + "/" + name;
  const std::string draft = path + ".tmp";
  GW_RETURN_IF_ERROR(WriteFile(disk, draft, bytes));
  GW_RETURN_IF_ERROR(disk.Rename(draft, path));
  return disk.SyncFolder(folder);
}

}  // namespace gradwire
