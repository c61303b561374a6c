// Starting other programs, and leaving none behind.
#pragma once

#include <sys/types.h>

#include <csignal>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "base/clock.h"
#include "base/descriptor.h"
#include "cli/commands.h"
#include "settings/settings.h"

namespace gradwire::cli {

// The path that this program had at the first call. A rebuild may have replaced the file since.
std::string OwnExecutable();

// Lets commands be found beside this program, after everywhere else on PATH.
void AddOwnFolderToPath();

// Replaces this process. Returns only to say why it could not.
Status ExecCommand(const CommandLine& command, const Environment& environment);

// A process that owns every process started under it, at any depth. It is a child of the one that
// the user started, so whichever of the two is killed, the other is there to end the rest.
class Keeper {
 public:
  // Runs `body` in a new keeper and returns its exit status, once all its descendants are gone.
  // Call it before starting any thread.
  static Result<int> Run(const std::function<int(Keeper&)>& body);

  struct Options {
    bool reads_input = false;    // Otherwise standard input is empty,
    bool writes_output = false;  // and standard output goes to standard error.
    int inherited_fd = -1;
  };
  // The child joins the process group that the user started, so a terminal treats them as one job.
  Result<pid_t> Spawn(const CommandLine& command, const Environment& environment,
                      const Options& options) const;

  struct Signal {
    bool asks_to_stop() const { return number != SIGUSR1; }

    int number = 0;
    bool reached_all = false;  // The children have had it too, from a terminal or a launcher.
    bool urgent = false;       // A second Ctrl-C, or SIGKILL to the user's process.
  };
  // Readable when a child has exited, or TakeSignal has something to give.
  int signals_fd() const { return signals_.get(); }
  std::optional<Signal> TakeSignal();
  // Ctrl-Z stops the job's process group, which the keeper is not in. This stops it with them, for
  // as long as the user's process is stopped.
  void WaitWhileSuspended() const;

 private:
  Keeper(pid_t front, pid_t group, Descriptor signals)
      : front_(front), group_(group), signals_(std::move(signals)) {}

  pid_t front_;
  pid_t group_;
  Descriptor signals_;
  Descriptor witness_;
  std::map<int, Time> witnessed_;  // By signal.
  bool told_alone_ = false;
  Time interrupted_ = kNever;  // The first Ctrl-C.
};

// "exited with status 3" or "was killed by signal 9 (Killed)", for a status from waitpid.
std::string DescribeExit(int wait_status);
// The same as a shell's exit status.
int ShellStatus(int wait_status);
inline int SignalStatus(int signal) { return 128 + signal; }

// What a descriptor holds, up to its end or until it would block.
std::string ReadAvailable(const Descriptor& fd);

}  // namespace gradwire::cli
