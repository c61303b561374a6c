#pragma once

#include <cstdint>
#include <memory>
#include <new>
#include <string>
#include <string_view>

#include "base/text.h"
#include "gradwire/status.h"

namespace gradwire {

// What a process can still take under one limit on its memory.
struct FreeMemory {
  // The bytes kept for requests in flight and for a last checkpoint. Tables may not use them.
  uint64_t reserve() const;
  // Such as "its cgroup's limit of 512 MiB leaves 20 MiB".
  std::string ToString() const;

  uint64_t bytes = UINT64_MAX;
  uint64_t limit = UINT64_MAX;
  std::string_view limit_name;
};

// The memory of this process. Safe on any thread.
class Memory {
 public:
  virtual ~Memory() = default;
  // The free memory under the limit that leaves the least beyond its reserve. Reads several files.
  virtual FreeMemory Free() const = 0;
  virtual uint64_t Resident() const = 0;
  // Gives the free pages of malloc's heaps back to the system, which may take milliseconds.
  virtual void Trim() const = 0;
};

// Knows the host's memory, the cgroups' limits, and ulimit's -v and -d. Under the first two an
// allocation does not fail: the kernel kills the process. `root` is put before every path.
std::unique_ptr<Memory> NewSystemMemory(const std::string& root = {});

// Runs `work`, which returns a Status or a Result, and gives a failed allocation in it as an error.
// The work must leave nothing half done that matters. `purpose` follows "to" in the message.
auto CatchLackOfMemory(std::string_view purpose, auto&& work) -> decltype(work()) {
  try {
    return work();
  } catch (const std::bad_alloc&) {
    return Fail(Code::kResourceExhausted, "there is not enough memory to ", purpose,
                "; give the process more");
  }
}

}  // namespace gradwire
