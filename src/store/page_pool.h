#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <utility>
#include <vector>

#include "base/mutex.h"

namespace gradwire::store {

inline constexpr size_t kCacheLine = 64;

// The memory that a pool gives to a page of `bytes`.
constexpr size_t PooledBytes(size_t bytes) {
  return (bytes + kCacheLine - 1) / kCacheLine * kCacheLine;
}

// Carves pages out of blocks of huge pages, so that a random row seldom misses the TLB. A freed
// page is reused for the next request of its size. Any thread may call, as snapshots free pages
// too.
//
// The system takes memory back only in whole blocks. So Shrink chooses blocks to give up, and the
// owners of the pages that are left in those move them into the gaps of the others.
class PagePool : public std::enable_shared_from_this<PagePool> {
 public:
  PagePool() = default;
  PagePool(const PagePool&) = delete;
  ~PagePool();

  // Returns an uninitialized page that is aligned to a cache line.
  std::byte* Allocate(size_t bytes);
  void Free(std::byte* page, size_t bytes);
  // Returns a number that is not 0, and that this pool has never returned before.
  uint64_t NewNumber() { return ++last_number_; }

  // The owners of pages are on malloc's heap, so their going tells how much of that was freed.
  void NoteOwnerGone() { ++owners_gone_; }
  uint64_t owners_gone() const { return owners_gone_; }

  uint64_t used_bytes() const { return used_bytes_.load(std::memory_order_relaxed); }
  // The part of that which only snapshots need, since their tables have changed.
  uint64_t held_bytes() const { return held_bytes_.load(std::memory_order_relaxed); }
  // The total size of the pages that have been freed, and wait to be reused.
  uint64_t spare_bytes() const;
  uint64_t mapped_bytes() const;

  // Gives up the emptiest blocks, as many as were spare all the time since the last call. Returns
  // whether any page is to be moved. A block goes back to the system with its last page.
  bool Shrink();
  bool IsToBeMoved(const std::byte* page) const;

 private:
  friend class HeldBytes;
  struct Block {
    size_t bytes;
    size_t used = 0;
    bool leaving = false;  // Nothing is allocated from it any more.
  };
  using Blocks = std::map<std::byte*, Block, std::greater<>>;

  Blocks::iterator BlockOf(std::byte* page) GW_REQUIRES(mutex_) {
    return blocks_.lower_bound(page);
  }
  void AddBlock(size_t page_bytes) GW_REQUIRES(mutex_);
  void Unmap(Blocks::iterator block) GW_REQUIRES(mutex_);
  void GiveUp(uint64_t bytes) GW_REQUIRES(mutex_);

  std::atomic<uint64_t> last_number_ = 0;
  std::atomic<uint64_t> owners_gone_ = 0;
  std::atomic<uint64_t> used_bytes_ = 0;
  std::atomic<uint64_t> held_bytes_ = 0;
  mutable Mutex mutex_;
  Blocks blocks_ GW_GUARDED_BY(mutex_);                // By address, the highest first.
  std::span<std::byte> unused_ GW_GUARDED_BY(mutex_);  // The rest of the newest block.
  std::map<size_t, std::vector<std::byte*>> free_by_size_ GW_GUARDED_BY(mutex_);
  uint64_t spare_bytes_ GW_GUARDED_BY(mutex_) = 0;
  uint64_t least_spare_ GW_GUARDED_BY(mutex_) = 0;  // The lowest spare_bytes_ since Shrink.
};

// Counts memory among a pool's held_bytes() for as long as this lives. The pool must outlive it.
class HeldBytes {
 public:
  explicit HeldBytes(PagePool& pool) : pool_(pool) {}
  HeldBytes(const HeldBytes&) = delete;
  ~HeldBytes() { pool_.held_bytes_ -= bytes_; }

  uint64_t bytes() const { return bytes_; }
  void Set(uint64_t bytes) {
    if (bytes != bytes_) pool_.held_bytes_ += bytes - std::exchange(bytes_, bytes);
  }

 private:
  PagePool& pool_;
  uint64_t bytes_ = 0;
};

}  // namespace gradwire::store
