#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "gradwire/status.h"

namespace gradwire::internal {

struct Operation;

// The writes that have failed without the program knowing. For the owner of the node's loop.
class LostWrites {
 public:
  // A write whose id the program still holds may yet be waited for.
  enum class Among : uint8_t { kDropped, kAll };

  void Note(std::shared_ptr<Operation> failed);
  void Note(const Status& failure);
  // Any thread may ask this. If it is false, Take would give no error.
  bool any() const { return any_.load(std::memory_order_relaxed); }
  // The first failure, and how many there were. Each is reported once.
  Status Take(Among among);

 private:
  void Collect(Among among);

  std::vector<std::shared_ptr<Operation>> undecided_;
  Status first_;
  uint64_t count_ = 0;
  std::atomic<bool> any_ = false;
};

}  // namespace gradwire::internal
