#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "gradwire/status.h"

namespace gradwire::internal {

struct Operation;

// Remembers the writes that have failed without the program knowing. The node's main loop owns it.
class LostWrites {
 public:
  // A write whose id the program still holds may yet be waited for.
  enum class Among : uint8_t { kDropped, kAll };

  void Note(std::shared_ptr<Operation> failed);
  void Note(const Status& failure);
  // Any thread may call this. If it returns false, Take would give no error.
  bool any() const { return any_.load(std::memory_order_relaxed); }
  // Returns the first failure, with a count of the others. Each failure is reported once.
  Status Take(Among among);

 private:
  void Collect(Among among);

  std::vector<std::shared_ptr<Operation>> undecided_;  // The program may yet wait for these.
  Status first_;  // The first lost write. It is an error exactly when count_ > 0.
  uint64_t count_ = 0;
  std::atomic<bool> any_ = false;
};

}  // namespace gradwire::internal
