#include "store/page_pool.h"

#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <ranges>

#include "base/limits.h"

namespace gradwire::store {
namespace {

constexpr size_t kHugePage = 2 * limits::kMiB;
constexpr size_t kLargestBlock = 64 * limits::kMiB;
// A block is about this part of the pool, as a process may have only so many mappings.
constexpr size_t kBlocksInPool = 256;
// A block has room for this many pages, so that what is left at its end is a small part of it.
constexpr size_t kFewestBlockPages = 16;
// Less than this part of the pool is not worth moving pages for.
constexpr size_t kToleratedSparePart = 64;

size_t RoundUp(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

// malloc might keep what it is given back, so blocks are mapped directly.
std::byte* MapHugePages(size_t bytes) {
  void* mapped = ::mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  const size_t before = -reinterpret_cast<uintptr_t>(mapped) % kHugePage;
  std::byte* start = static_cast<std::byte*>(mapped) + before;
  if (before > 0) ::munmap(mapped, before);
  ::munmap(start + bytes, kHugePage - before);
  // This is only advice. A kernel without huge pages refuses it, and small pages work too.
  (void)::madvise(start, bytes, MADV_HUGEPAGE);
  return start;
}

}  // namespace

PagePool::~PagePool() {
  for (const auto& [start, block] : blocks_) ::munmap(start, block.bytes);
}

std::byte* PagePool::Allocate(size_t bytes) {
  bytes = PooledBytes(bytes);
  const MutexLock lock(mutex_);
  std::byte* page = nullptr;
  if (std::vector<std::byte*>& pages = free_by_size_[bytes]; !pages.empty()) {
    page = pages.back();
    pages.pop_back();
    least_spare_ = std::min(least_spare_, spare_bytes_ -= bytes);
  } else {
    if (unused_.size() < bytes) AddBlock(bytes);
    page = std::exchange(unused_, unused_.subspan(bytes)).data();
  }
  BlockOf(page)->second.used += bytes;
  used_bytes_ += bytes;
  return page;
}

void PagePool::Free(std::byte* page, size_t bytes) {
  bytes = PooledBytes(bytes);
  const MutexLock lock(mutex_);
  const auto block = BlockOf(page);
  block->second.used -= bytes;
  used_bytes_ -= bytes;
  if (!block->second.leaving) {
    free_by_size_[bytes].push_back(page);
    spare_bytes_ += bytes;
  } else if (block->second.used == 0) {
    Unmap(block);
  }
}

uint64_t PagePool::spare_bytes() const {
  const MutexLock lock(mutex_);
  return spare_bytes_;
}

uint64_t PagePool::mapped_bytes() const {
  const MutexLock lock(mutex_);
  uint64_t total = 0;
  for (const auto& [start, block] : blocks_) total += block.bytes;
  return total;
}

bool PagePool::Shrink() {
  const MutexLock lock(mutex_);
  if (least_spare_ >= std::max<uint64_t>(kHugePage, used_bytes() / kToleratedSparePart))
    GiveUp(least_spare_);
  least_spare_ = spare_bytes_;
  return std::ranges::any_of(blocks_ | std::views::values, &Block::leaving);
}

bool PagePool::IsToBeMoved(const std::byte* page) const {
  const MutexLock lock(mutex_);
  return blocks_.lower_bound(page)->second.leaving;
}

void PagePool::AddBlock(size_t page_bytes) {
  const size_t wanted =
      std::max<size_t>(std::min<size_t>(used_bytes() / kBlocksInPool, kLargestBlock),
                       kFewestBlockPages * page_bytes);
  const size_t bytes = RoundUp(wanted, kHugePage);
  unused_ = {MapHugePages(bytes), bytes};
  blocks_.emplace(unused_.data(), Block{bytes});
}

void PagePool::Unmap(Blocks::iterator block) {
  ::munmap(block->first, block->second.bytes);
  blocks_.erase(block);
}

void PagePool::GiveUp(uint64_t bytes) {
  std::vector<Blocks::iterator> staying;
  for (auto block = blocks_.begin(); block != blocks_.end(); ++block) {
    if (!block->second.leaving) staying.push_back(block);
  }
  std::ranges::stable_sort(staying, {}, [](Blocks::iterator block) {
    return static_cast<double>(block->second.used) / static_cast<double>(block->second.bytes);
  });
  const auto newest = unused_.empty() ? blocks_.end() : BlockOf(unused_.data());
  for (const auto block : staying) {
    const size_t carved = block->second.bytes - (block == newest ? unused_.size() : 0);
    if (carved > bytes || carved == block->second.used) continue;
    bytes -= carved;
    block->second.leaving = true;
  }
  if (newest != blocks_.end() && newest->second.leaving) unused_ = {};

  for (auto& [size, pages] : free_by_size_) {
    size_t kept = 0;
    for (std::byte* page : pages) {
      if (!BlockOf(page)->second.leaving) pages[kept++] = page;
    }
    spare_bytes_ -= size * (pages.size() - kept);
    pages.resize(kept);
    pages.shrink_to_fit();
  }
  for (const auto block : staying) {
    if (block->second.leaving && block->second.used == 0) Unmap(block);
  }
}

}  // namespace gradwire::store
