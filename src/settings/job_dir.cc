#include "settings/job_dir.h"

#include <fcntl.h>

#include <filesystem>

#include "base/descriptor.h"
#include "base/path.h"
#include "base/text.h"
#include "settings/settings.h"

namespace gradwire {

namespace {

Result<Overrides> ReadJobDir(const std::string& path) {
  GW_ASSIGN(const auto resolved, WithContext(ResolveFolder(path), "the job's folder"));
  const std::filesystem::path state = std::filesystem::path(resolved) / kRunStateName;
  const Descriptor lock(::open((state / kRunLockName).c_str(), O_RDONLY | O_CLOEXEC));
  struct flock holder{.l_type = F_WRLCK};
  if (!lock.valid() || ::fcntl(lock.get(), F_OFD_GETLK, &holder) != 0) {
    return Fail(Code::kNotFound, "found no job of `gradwire run` in ", path, ": ", ErrnoText());
  }
  if (holder.l_type == F_UNLCK) return Fail(Code::kUnavailable, "the job in ", path, " has ended");
  return ReadSettingsFile(state / kRunSettingsName);
}

}  // namespace

Result<Config> Config::FromJobDir(const std::string& job_dir,
                                  std::map<std::string, std::string> overrides) {
  GW_ASSIGN(Overrides own, ReadJobDir(job_dir));
  overrides.merge(own);
  return FromEnvironment(overrides);
}

}  // namespace gradwire
