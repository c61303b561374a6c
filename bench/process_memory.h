#pragma once

#include <sys/types.h>

#include <fstream>
#include <stdexcept>
#include <string>

namespace gradwire::bench {

// `field` is "VmRSS:" for the resident memory now, or "VmHWM:" for its peak. Gives 0 for a process
// that has exited.
inline double MemoryOf(pid_t process, const std::string& field) {
  std::ifstream status("/proc/" + std::to_string(process) + "/status");
  double kibibytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kibibytes;
  }
  return 1024 * kibibytes;
}

inline double ResidentBytes(pid_t process) { return MemoryOf(process, "VmRSS:"); }
inline double PeakBytes(pid_t process) { return MemoryOf(process, "VmHWM:"); }
inline void ResetPeak(pid_t process) {
  std::ofstream("/proc/" + std::to_string(process) + "/clear_refs") << "5";
}

}  // namespace gradwire::bench
