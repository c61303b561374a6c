#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>

#include "base/disk.h"
#include "scheduler/state.h"

namespace gradwire::scheduler {

// The state in a folder. Changes are appended, and the file is written anew once they outweigh the
// rest, so that a write costs in proportion to what has changed.
class StateFile {
 public:
  StateFile(Disk& disk, std::string folder) : disk_(disk), folder_(std::move(folder)) {}

  // Gives kNotFound if there is none.
  Result<State> Read(uint64_t job);
  // Returns once `state`, which differs from the last one written by `edits`, is synced.
  Status Write(const State& state, const Edits& edits);
  Status Remove();

 private:
  std::string path() const { return folder_ + "/scheduler.state"; }

  Disk& disk_;
  const std::string folder_;
  std::unique_ptr<WritableFile> file_;  // Null unless the last write succeeded.
  size_t first_bytes_ = 0;
  size_t appended_bytes_ = 0;
};

}  // namespace gradwire::scheduler
