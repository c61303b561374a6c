#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "schemas/table_generated.h"

namespace gradwire::ps {

// The bytes that workers give with their steps, for as long as a checkpoint may need them.
class WorkerStates {
 public:
  using Image = std::vector<std::unique_ptr<fb::WorkerStateT>>;

  // The state holds from when the worker has ended `steps` steps.
  void Set(int rank, uint64_t steps, std::string_view state);
  // Empty if the worker had given none by then.
  Buffer At(int rank, uint64_t steps) const;
  // At will not be asked about fewer steps, or the worker never ended more.
  void ForgetBefore(int rank, uint64_t steps);
  void ForgetAfter(int rank, uint64_t steps);

  Image Save() const;
  void Load(const Image& image);

 private:
  std::map<int, std::map<uint64_t, Buffer>> states_;  // By rank, then by steps.
};

}  // namespace gradwire::ps
