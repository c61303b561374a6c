// The launchers that give a process only its number among their tasks.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "settings/settings.h"

namespace gradwire {

// The launcher that started this process, and what follows from its variables.
class TaskLauncher {
 public:
  enum class Kind : uint8_t { kTorchrun, kOpenMpi, kMpich, kSlurm, kKubernetes };
  // The names of a launcher's variables. Any name but `index` may be empty.
  struct Variables {
    Kind kind;
    std::string_view index;        // This task's number.
    std::string_view count;        // The number of tasks.
    std::string_view local_index;  // This and the next count only this host's tasks.
    std::string_view local_count;
    std::string_view marker;  // It must be set too, unless the user names a scheduler.
  };
  // Where the job's scheduler is, unless the user has said.
  struct Place {
    std::string address;
    std::string_view source;
    // Whether this task runs the scheduler. If this is unset, task 0 runs it.
    std::optional<bool> here;
  };

  // The innermost launcher, if there is one. `environment` must outlive the result.
  static std::optional<TaskLauncher> Find(const Environment& environment, bool scheduler_given);

  const Variables& variables() const { return variables_; }
  // An id that all tasks of one launch share, and no other launch does. Empty if none is known.
  std::string Launch() const;
  Result<Place> PlaceScheduler() const;

 private:
  TaskLauncher(const Environment& environment, const Variables& variables)
      : environment_(environment), variables_(variables) {}

  std::string_view Get(std::string_view name) const;
  std::string_view FirstSet(std::initializer_list<std::string_view> names) const;
  Result<int> Port() const;
  Result<Place> PlaceInSlurmJob(int port) const;

  const Environment& environment_;
  Variables variables_;
};

// The value of a variable that must be a whole number of at least `least`.
Result<int> NumberIn(const Environment& environment, std::string_view variable, int least);

// The first name in one of Slurm's lists, such as `node[001,007-015],host2`.
Result<std::string> FirstHost(std::string_view list);

}  // namespace gradwire
