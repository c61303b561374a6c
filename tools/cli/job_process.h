#pragma once

#include <sys/types.h>

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/text.h"
#include "cli/children.h"
#include "gradwire/config.h"

namespace gradwire::cli {

// How long processes get to exit by themselves, and again after SIGTERM.
inline constexpr Duration kExitGrace = std::chrono::seconds(3);
// The most that a suspension takes from such a time.
inline constexpr Duration kLongestStall = std::chrono::milliseconds(500);

// How a process ended.
struct Death {
  std::string what;  // For the user.
  int status = 1;    // As a shell gives it.
};

// One of a supervisor's processes, across its restarts.
class JobProcess {
 public:
  // With `shares_http_port`, a server takes a port of its own after the one that was given.
  JobProcess(Config config, bool shares_http_port);

  Role role() const { return config_.role; }
  int rank() const { return config_.rank.value_or(0); }
  // The nodes in it, such as "worker/0" or "worker/1,server/1". One without a rank is its role.
  std::string name() const { return Join(nodes_); }
  const std::vector<std::string>& nodes() const { return nodes_; }
  // Whether it has workers, and `names` has them all.
  bool WorkersAreAmong(const std::set<std::string>& names) const;
  bool holds_servers() const { return holds_servers_; }
  pid_t pid() const { return pid_; }
  bool running() const { return pid_ != 0; }

  // A worker runs `command`, and `reads_input` is for it.
  Status Start(const Keeper& keeper, const CommandLine& command, const Environment& environment,
               bool reads_input);
  void Signal(int signal) const;
  // Passes on a signal that its supervisor has had.
  void Relay(const Keeper::Signal& signal) const;
  // Takes what is left of its report, and says how it ended.
  Death Reaped(int wait_status);

  // What a stock process has reported: that the job has started, and why it failed.
  bool SawStart();
  const std::string& failure() const { return report_; }  // Once it is reaped.
  // The workers that the job dropped, once a scheduler is reaped.
  const std::set<std::string>& dropped_workers() const { return dropped_workers_; }

  // Set while the job goes on without the process, until it is started again.
  std::optional<Death> death;
  int restarts = 0;
  Time restart_at = kNever;
  bool frozen = false;   // A signal has stopped it.
  bool dropped = false;  // The job has ended well without its workers.

 private:
  Config config_;
  std::vector<std::string> nodes_;
  std::vector<std::string> workers_;
  bool holds_servers_ = false;
  pid_t pid_ = 0;
  Descriptor report_fd_;
  std::string report_;
  std::set<std::string> dropped_workers_;
  bool saw_start_ = false;
};

}  // namespace gradwire::cli
