#pragma once

#include <cstdint>
#include <fstream>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "cli/log/event.h"
#include "gradwire/status.h"

namespace gradwire::logs {

// Sorts any number of lines by time in bounded memory, with the help of temporary files. Merging
// the logs themselves would not do: one file may hold many nodes, each with a clock of its own.
class Sorter {
 public:
  using Take = std::function<void(Micros time, std::string_view line)>;

  void Add(Micros time, std::string_view line);
  // Lines of one time keep their order. One that was added twice, from two copies, comes once.
  Status Drain(const Take& take);

 private:
  struct Entry {
    Micros time;
    uint32_t offset;
    uint32_t size;
  };

  void Spill();
  Status MergeRuns(const Take& take);

  std::string text_;
  std::vector<Entry> entries_;
  std::vector<std::fstream> runs_;
  Status failure_;
};

}  // namespace gradwire::logs
