#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/descriptor.h"
#include "settings/settings.h"

namespace gradwire::cli {

// The folder of a job under `gradwire run`:
//   logs/                     one file a node
//   run-state/settings.json   how other commands find the job
//   run-state/lock            held while the job runs
//   run-state/secret
//   run-state/recovery/       the scheduler's state
//   run-state/add-server      a pipe: each line is the rank of a server for `run` to start
class JobFolder {
 public:
  // Takes the folder for a new run, for as long as this lives. Drops an earlier run's state, and
  // moves its logs to logs.1, logs.2 and so on. An empty path makes a temporary folder.
  static Result<JobFolder> Claim(const std::string& path);

  // For other commands, on the folder of a running job.
  static Status RequestServer(const std::string& path, int rank);

  const std::filesystem::path& path() const { return path_; }
  std::string logs() const { return path_ / "logs"; }
  std::string secret() const;
  std::string recovery() const;
  Status WriteSettings(const Config& config) const;

  // Readable when there are requests.
  int requests_fd() const { return requests_.get(); }
  std::vector<int> TakeRequestedServers() const;

 private:
  std::filesystem::path path_;
  Descriptor lock_;
  Descriptor requests_;
};

}  // namespace gradwire::cli
