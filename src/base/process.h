// What the kernel says of other processes.
#pragma once

#include <cstdint>

namespace gradwire {

struct ProcessStat {
  bool gone() const { return state == 0 || state == 'Z'; }
  bool stopped() const { return state == 'T'; }

  char state = 0;  // As ps shows it.
  int64_t parent = 0;
};

// Gives zeros for a process that does not exist.
ProcessStat StatOf(int64_t pid);

// Two processes on one host mean the same by a pid only if they have the same number here.
uint64_t PidNamespace();

}  // namespace gradwire
