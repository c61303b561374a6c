// What the kernel says of other processes.
#pragma once

#include <cstdint>

namespace gradwire {

struct ProcessStat {
  bool gone() const { return state == 0 || state == 'Z'; }
  bool stopped() const { return state == 'T'; }

  char state = 0;  // The letter that ps shows, or 0 if there is no such process.
  int64_t parent = 0;
};

// Gives zeros for a process that does not exist.
ProcessStat StatOf(int64_t pid);

// The id of this process's pid namespace. A pid has a meaning only within one namespace.
uint64_t PidNamespace();

}  // namespace gradwire
