#include "store/page_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>

#include "base/limits.h"

namespace gradwire::store {
namespace {

constexpr size_t kHugePage = 2 * limits::kMiB;
// Each slab is twice the size of the last, this many times. Untouched parts take no memory.
constexpr size_t kSlabDoublings = 5;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

}  // namespace

void PagePool::FreeSlab::operator()(std::byte* slab) const {
  ::operator delete(slab, std::align_val_t{kHugePage});
}

std::byte* PagePool::Allocate(size_t bytes) {
  bytes = RoundUp(bytes, kCacheLine);
  const MutexLock lock(mutex_);
  if (std::vector<std::byte*>& pages = free_by_size_[bytes]; !pages.empty()) {
    std::byte* page = pages.back();
    pages.pop_back();
    return page;
  }
  if (unused_.size() < bytes) AddSlab(bytes);
  std::byte* page = unused_.data();
  unused_ = unused_.subspan(bytes);
  return page;
}

void PagePool::Free(std::byte* page, size_t bytes) {
  const MutexLock lock(mutex_);
  free_by_size_[RoundUp(bytes, kCacheLine)].push_back(page);
}

uint64_t PagePool::spare_bytes() const {
  const MutexLock lock(mutex_);
  uint64_t total = 0;
  for (const auto& [bytes, pages] : free_by_size_) total += bytes * pages.size();
  return total;
}

void PagePool::AddSlab(size_t at_least) {
  const size_t bytes =
      std::max(kHugePage << std::min(slabs_.size(), kSlabDoublings), RoundUp(at_least, kHugePage));
  slabs_.emplace_back(static_cast<std::byte*>(::operator new(bytes, std::align_val_t{kHugePage})));
  unused_ = {slabs_.back().get(), bytes};
  // This is only advice. A kernel without huge pages refuses it, and small pages work too.
  (void)::madvise(unused_.data(), bytes, MADV_HUGEPAGE);
}

}  // namespace gradwire::store
