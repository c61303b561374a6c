#include "cli/job_folder.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "base/disk.h"
#include "base/path.h"
#include "base/text.h"
#include "cli/children.h"
#include "cli/output.h"
#include "settings/job_dir.h"

namespace gradwire::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kRequestsName = "add-server";

fs::path StateFolder(const fs::path& job) { return job / kRunStateName; }

// Otherwise the logs of two runs would read as one.
Status SetLogsAside(Disk& disk, const std::string& logs) {
  const auto names = disk.List(logs);
  if (names.status().code() == Code::kNotFound) return {};
  GW_RETURN_IF_ERROR(names);
  int number = 1;
  while (fs::exists(StrCat(logs, ".", number))) ++number;
  const std::string aside = StrCat(logs, ".", number);
  for (const std::string& name : *names) {
    for (const Role role : {Role::kScheduler, Role::kServer, Role::kWorker}) {
      if (!name.starts_with(ToString(role))) continue;
      GW_RETURN_IF_ERROR(disk.MakeFolder(aside));
      GW_RETURN_IF_ERROR(disk.Rename(logs + "/" + name, aside + "/" + name));
    }
  }
  return {};
}

}  // namespace

Result<JobFolder> JobFolder::Claim(const std::string& path) {
  JobFolder folder;
  if (path.empty()) {
    std::string pattern = fs::absolute(fs::temp_directory_path() / "gradwire-XXXXXX");
    if (::mkdtemp(pattern.data()) == nullptr) {
      return Fail(Code::kIoError, "cannot make ", pattern, ": ", ErrnoText(), "; give --job-dir");
    }
    folder.path_ = pattern;
  } else {
    const auto resolved = ResolveFolder(path);
    GW_RETURN_IF_ERROR(resolved.status().WithContext("--job-dir"));
    folder.path_ = *resolved;
  }

  const auto disk = NewSystemDisk();
  const fs::path state = StateFolder(folder.path_);
  GW_RETURN_IF_ERROR(disk->MakeFolder(state));
  folder.lock_ =
      Descriptor(::open((state / kRunLockName).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  const struct flock whole{.l_type = F_WRLCK};
  if (!folder.lock_.valid() || ::fcntl(folder.lock_.get(), F_OFD_SETLK, &whole) != 0) {
    if (errno != EWOULDBLOCK) return Fail(Code::kIoError, "cannot lock ", path, ": ", ErrnoText());
    return Fail(Code::kAlreadyExists, "a job is running in ", path, "; give another --job-dir");
  }

  const std::string settings = state / kRunSettingsName;
  if (fs::exists(settings)) GW_RETURN_IF_ERROR(SetLogsAside(*disk, folder.logs()));
  const std::string requests = state / kRequestsName;
  for (const std::string& stale : {settings, folder.secret(), folder.recovery(), requests}) {
    GW_RETURN_IF_ERROR(disk->Remove(stale));
  }
  // Open for writing too, so that it never reads as ended.
  if (::mkfifo(requests.c_str(), 0600) == 0) {
    folder.requests_ = Descriptor(::open(requests.c_str(), O_RDWR | O_NONBLOCK | O_CLOEXEC));
  }
  if (!folder.requests_.valid()) {
    Say(StrCat("`gradwire scale` cannot add servers: cannot make ", requests, ": ", ErrnoText()));
  }
  return folder;
}

Status JobFolder::RequestServer(const std::string& path, int rank) {
  const auto resolved = ResolveFolder(path);
  GW_RETURN_IF_ERROR(resolved);
  const std::string requests = StateFolder(*resolved) / kRequestsName;
  const Descriptor fd(::open(requests.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC));
  const std::string line = StrCat(rank, "\n");
  if (fd.valid() && ::write(fd.get(), line.data(), line.size()) == std::ssize(line)) return {};
  return Fail(Code::kUnavailable, "cannot reach `gradwire run` on this host through ", requests,
              ": ", ErrnoText());
}

std::string JobFolder::secret() const { return StateFolder(path_) / "secret"; }

std::string JobFolder::recovery() const { return StateFolder(path_) / "recovery"; }

Status JobFolder::WriteSettings(const Config& config) const {
  Overrides settings = ChangedSettings(config);
  settings.erase("role");
  return ReplaceFile(*NewSystemDisk(), StateFolder(path_), kRunSettingsName, JsonLine(settings));
}

std::vector<int> JobFolder::TakeRequestedServers() const {
  std::vector<int> ranks;
  std::istringstream lines(ReadAvailable(requests_));
  for (int rank = 0; lines >> rank;) ranks.push_back(rank);
  return ranks;
}

}  // namespace gradwire::cli
