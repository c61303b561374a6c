#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace gradwire::cli {

// Shows how much a command has read, on one line of standard error, if that is a terminal.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  ~Progress() { Clear(); }

  // `expected_bytes` need only be about right.
  void Begin(std::string verb, uint64_t expected_bytes);
  void Add(uint64_t bytes);
  // Call before printing anything. The line comes back with the next Add.
  void Clear();

 private:
  std::string verb_;
  uint64_t expected_bytes_ = 0;  // It is 0 while nothing is to be shown.
  uint64_t done_bytes_ = 0;
  std::chrono::steady_clock::time_point next_show_;
  bool shown_ = false;
};

}  // namespace gradwire::cli
