#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/disk.h"
#include "scheduler/state.h"

namespace gradwire::scheduler {

// Stores the state in a file in `folder`. Changes are appended, and the file is rewritten once they
// outweigh its first record, so that the cost of a write is in proportion to its changes.
class StateFile {
 public:
  StateFile(Disk& disk, std::string folder) : disk_(disk), folder_(std::move(folder)) {}

  // Returns kNotFound if there is no file, and an error if the file is damaged or another job's.
  Result<State> Read(uint64_t job);
  // Returns once `state` is synced. `edits` says how it differs from the last state written.
  Status Write(const State& state, const Edits& edits);
  Status Remove();

 private:
  std::string path() const { return folder_ + "/scheduler.state"; }

  Disk& disk_;
  const std::string folder_;
  std::unique_ptr<WritableFile> file_;  // Null unless the last write succeeded.
  size_t first_bytes_ = 0;              // The size of the file when it was last rewritten.
  size_t appended_bytes_ = 0;
};

}  // namespace gradwire::scheduler
