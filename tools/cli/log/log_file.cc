#include "cli/log/log_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <zlib.h>

#include <cerrno>
#include <cmath>
#include <filesystem>
#include <vector>

#include "base/log.h"

namespace gradwire::logs {
namespace {

namespace fs = std::filesystem;

// glog cuts a message at 30,000 bytes, so whatever follows this much of a line is not ours.
constexpr size_t kLongestLine = 64 << 10;

// Such as a checkpoint. A crash may leave zeros in a log too, but not in its first line.
bool IsBinary(std::string_view start) {
  return start.substr(0, std::min<size_t>(start.find('\n'), 64)).find('\0') != std::string::npos;
}

}  // namespace

Result<std::map<FileId, std::string>> ListLogs(const std::string& path) {
  std::map<FileId, std::string> files;
  const auto add = [&files](const std::string& file) {
    struct stat info{};
    if (::stat(file.c_str(), &info) == 0 && S_ISREG(info.st_mode)) {
      files.try_emplace({info.st_dev, info.st_ino}, file);
    }
  };
  add(path);
  if (!files.empty()) return files;

  std::error_code error;
  const fs::path folder = fs::is_directory(path + "/logs", error) ? path + "/logs" : path;
  fs::recursive_directory_iterator next(folder, error);
  for (; !error && next != fs::recursive_directory_iterator(); next.increment(error)) {
    if (next->path().filename().string().starts_with('.')) {
      next.disable_recursion_pending();
    } else {
      add(next->path());
    }
  }
  if (error) return Fail(Code::kIoError, "cannot read the folder ", path, ": ", error.message());
  return files;
}

void LogFile::Close::operator()(gzFile_s* file) const { ::gzclose(file); }

Result<LogFile> LogFile::Open(const std::string& path) {
  LogFile file;
  file.path_ = path;
  file.fd_ = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (file.fd_ >= 0) file.file_.reset(::gzdopen(file.fd_, "rb"));
  if (file.file_ != nullptr || errno == ENOENT) return file;
  return Fail(Code::kIoError, "cannot read ", path, ": ", ErrnoText());
}

FileId LogFile::id() const {
  struct stat info{};
  ::fstat(fd_, &info);
  return {info.st_dev, info.st_ino};
}

bool LogFile::deleted() const {
  struct stat info{};
  return ::fstat(fd_, &info) != 0 || info.st_nlink == 0;
}

Status LogFile::Read(const Visit& visit) {
  std::vector<char> block(256 << 10);
  while (file_ != nullptr && !binary_) {
    ::gzclearerr(file_.get());  // It may have grown.
    const int size = ::gzread(file_.get(), block.data(), block.size());
    int error = Z_OK;
    const char* cause = ::gzerror(file_.get(), &error);
    if (error == Z_ERRNO) return Fail(Code::kIoError, "cannot read ", cause);
    if (size <= 0) break;  // A damaged archive is as good as one that is cut off there.

    std::string_view text(block.data(), size);
    binary_ = !std::exchange(begun_, true) && IsBinary(text);
    for (size_t end = 0; (end = text.find('\n')) != std::string_view::npos;) {
      const std::string_view line = text.substr(0, end);
      GW_RETURN_IF_ERROR(Take(partial_.empty() ? line : partial_.append(line), visit));
      partial_.clear();
      text.remove_prefix(end + 1);
    }
    partial_.append(text.substr(0, kLongestLine - partial_.size()));
  }
  return {};
}

Status LogFile::ReadToEnd(const Visit& visit) {
  GW_RETURN_IF_ERROR(Read(visit));
  // "peer=worker/1" may be what is left of "peer=worker/12".
  for (const std::string_view end : {"\"", "\r", "=true", "=false"}) {
    if (partial_.ends_with(end)) return Take(partial_, visit);
  }
  return {};
}

Status LogFile::Take(std::string_view line, const Visit& visit) {
  std::optional<Event> event = Event::Parse(line);
  if (!event) return {};
  if (event->version > kLogFormatVersion) {
    return Fail(Code::kFailedPrecondition, path_, " has log format ", event->version,
                ", and this gradwire reads up to ", kLogFormatVersion, "; use a newer one");
  }
  if (const Micros utc = event->name == "node_start" ? event->Number("unix_us") : 0; utc > 0) {
    constexpr Micros kZoneStep = 900 * kSecond;
    zone_ = std::llround(static_cast<double>(event->time - utc) / kZoneStep) * kZoneStep;
  }
  event->time -= zone_;
  visit(*event);
  return {};
}

}  // namespace gradwire::logs
