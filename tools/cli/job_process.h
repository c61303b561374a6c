#pragma once

#include <sys/types.h>

#include <string>

#include "base/clock.h"
#include "base/descriptor.h"
#include "cli/children.h"
#include "gradwire/config.h"

namespace gradwire::cli {

// One of a supervisor's processes, across its restarts.
class JobProcess {
 public:
  explicit JobProcess(Config config);

  Role role() const { return config_.role; }
  // The nodes in it, such as "worker/0" or "worker/1,server/1".
  const std::string& name() const { return name_; }
  bool holds_servers() const { return holds_servers_; }
  pid_t pid() const { return pid_; }
  bool running() const { return pid_ != 0; }

  // A worker runs `command`.
  Status Start(const Keeper& keeper, const CommandLine& command);
  void Signal(int signal) const;
  // Takes what is left of its report.
  void Reaped();

  // What a stock process has reported: that the job has started, and why it failed.
  bool SawStart();
  const std::string& failure() const { return report_; }  // Once it is reaped.

  int restarts = 0;
  Time restart_at = kNever;

 private:
  Config config_;
  std::string name_;
  bool holds_servers_ = false;
  pid_t pid_ = 0;
  Descriptor report_fd_;
  std::string report_;
  bool saw_start_ = false;
};

}  // namespace gradwire::cli
