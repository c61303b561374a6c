#pragma once

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "cli/log/event.h"
#include "gradwire/status.h"

struct gzFile_s;  // NOLINT(readability-identifier-naming): zlib's own name.

namespace gradwire::logs {

using Visit = std::function<void(Event&)>;

// Device and inode, which outlast a rotation.
using FileId = std::pair<dev_t, ino_t>;

// The files of a job folder's logs/, or of any other folder and those below it, or just one file.
Result<std::map<FileId, std::string>> ListLogs(const std::string& path);

// The events of one file, plain or gzipped, in bounded memory.
class LogFile {
 public:
  // A file that has gone since it was listed is empty.
  static Result<LogFile> Open(const std::string& path);

  FileId id() const;
  bool deleted() const;

  // Visits the lines that are whole, from where the last call stopped.
  Status Read(const Visit& visit);
  // Visits a last line without an end too, if its last field is surely whole.
  Status ReadToEnd(const Visit& visit);

 private:
  struct Close {
    void operator()(gzFile_s* file) const;
  };

  Status Take(std::string_view line, const Visit& visit);

  std::string path_;
  std::unique_ptr<gzFile_s, Close> file_;
  int fd_ = -1;  // Owned by `file_`.
  std::string partial_;
  bool begun_ = false;
  bool binary_ = false;
  Micros zone_ = 0;  // A program's own glog writes local time.
};

}  // namespace gradwire::logs
