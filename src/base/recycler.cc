#include "base/recycler.h"

#include <array>
#include <new>
#include <utility>

namespace gradwire {
namespace {

constexpr size_t kGranule = 32;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kKeptBlocks = 0;  // Reuse would hide a use after free.
#else
constexpr size_t kKeptBlocks = 512;
#endif

struct FreeList {
  void* first = nullptr;
  size_t room = 0;
};

// This has no destructor, so it stays usable while other thread-local objects are destroyed.
struct ThreadCache {
  std::array<FreeList, 16> lists;
  bool opened = false;
};
thread_local ThreadCache thread_cache;

void* Pop(FreeList& list) { return std::exchange(list.first, *static_cast<void**>(list.first)); }

struct CacheOwner {
  CacheOwner() {
    for (FreeList& list : thread_cache.lists) list.room = kKeptBlocks;
  }
  ~CacheOwner() {
    for (FreeList& list : thread_cache.lists) {
      while (list.first != nullptr) ::operator delete(Pop(list));
      list.room = 0;
    }
  }
};

}  // namespace

void* AllocateBlock(size_t bytes) {
  ThreadCache& cache = thread_cache;
  const size_t index = (bytes - 1) / kGranule;
  if (index >= cache.lists.size()) return ::operator new(bytes);
  FreeList& list = cache.lists[index];
  if (list.first != nullptr) {
    ++list.room;
    return Pop(list);
  }
  if (!std::exchange(cache.opened, true)) thread_local const CacheOwner owner;
  return ::operator new((index + 1) * kGranule);
}

void FreeBlock(void* block, size_t bytes) {
  ThreadCache& cache = thread_cache;
  const size_t index = (bytes - 1) / kGranule;
  if (index >= cache.lists.size() || cache.lists[index].room == 0) return ::operator delete(block);
  FreeList& list = cache.lists[index];
  --list.room;
  *static_cast<void**>(block) = std::exchange(list.first, block);
}

}  // namespace gradwire
