#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "gradwire/node.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

// The part of a worker's state that it gave to Step or Save.
inline constexpr const char* kOwnState = "";

fb::WorkerStateT DescribeState(const StateParts& parts);
StateParts PartsOf(const fb::WorkerStateT& state);
// PackState and UnpackState use the packed form of an fb::WorkerState.
Buffer PackState(const StateParts& parts);
Result<StateParts> UnpackState(std::string_view bytes);
// Removes the part kOwnState, and returns it.
Buffer TakeOwnState(StateParts& parts);
// Checks the names, and the sizes against one worker's limits.
Status CheckParts(const StateParts& parts);

// The workers' states, in every version that a checkpoint may need. Versions share the parts that
// have not changed between them.
class WorkerStates {
 public:
  using Image = std::vector<std::unique_ptr<fb::WorkerStateT>>;

  // The changes hold once the worker has ended `steps` steps. Past a limit, nothing is changed.
  Status Set(int rank, uint64_t steps, const StateParts& changes);
  StateParts At(int rank, uint64_t steps) const;
  // As At, but a rank with no named parts gets those of the first rank that has some.
  StateParts ForRestart(int rank, uint64_t steps) const;
  // ForgetBefore keeps what At needs from `steps` on, and ForgetAfter what it needs up to `steps`.
  void ForgetBefore(int rank, uint64_t steps);
  void ForgetAfter(int rank, uint64_t steps);

  Image Save() const;
  Status Load(const Image& image);

 private:
  struct History {
    std::map<uint64_t, StateParts> versions;  // The key is the steps that the worker had ended.
    uint64_t bytes = 0;                       // The size of what Save would write.
  };

  void Recount(History& history);

  std::map<int, History> ranks_;
  uint64_t bytes_ = 0;  // The sum of the bytes of every History.
};

}  // namespace gradwire::ps
