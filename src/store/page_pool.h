#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "base/mutex.h"

namespace gradwire::store {

inline constexpr size_t kCacheLine = 64;

// Carves pages out of huge-page slabs, so that a random row seldom misses the TLB. A freed page is
// reused for the next request of its size. Any thread may call, since snapshots free pages too.
class PagePool {
 public:
  // Returns an uninitialized page that is aligned to a cache line.
  std::byte* Allocate(size_t bytes);
  void Free(std::byte* page, size_t bytes);
  // Returns a number that is not 0, and that this pool has never returned before.
  uint64_t NewNumber() { return ++last_number_; }
  // The total size of the pages that have been freed and not yet reused.
  uint64_t spare_bytes() const;

 private:
  struct FreeSlab {
    void operator()(std::byte* slab) const;
  };

  void AddSlab(size_t at_least) GW_REQUIRES(mutex_);

  std::atomic<uint64_t> last_number_ = 0;
  mutable Mutex mutex_;
  std::vector<std::unique_ptr<std::byte, FreeSlab>> slabs_ GW_GUARDED_BY(mutex_);
  std::span<std::byte> unused_ GW_GUARDED_BY(mutex_);  // The rest of the last slab.
  std::map<size_t, std::vector<std::byte*>> free_by_size_ GW_GUARDED_BY(mutex_);
};

}  // namespace gradwire::store
