#include "base/recycler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <new>

#include "base/limits.h"

namespace gradwire {
namespace {

// Sizes are rounded up: to a granule if they are small, and else to a quarter of a power of two.
constexpr size_t kGranule = 32;
constexpr size_t kSmallBytes = 512;
constexpr size_t kLargestBytes = 2 * limits::kMiB;
#ifdef __SANITIZE_ADDRESS__
constexpr size_t kKeptBytes = 0;  // Reuse would hide a use after free.
#else
constexpr size_t kKeptBytes = 8 * limits::kMiB;
#endif
constexpr size_t kFreesBetweenSweeps = 32768;

struct SizeClass {
  size_t index;
  size_t bytes;
};

constexpr SizeClass ClassOf(size_t bytes) {
  const size_t last = bytes == 0 ? 0 : bytes - 1;
  if (last < kSmallBytes) return {last / kGranule, (last / kGranule + 1) * kGranule};
  const size_t doublings = std::bit_width(last / kSmallBytes) - 1;
  const size_t quarter = kSmallBytes / 4 << doublings;
  const size_t quarters = last >> std::countr_zero(quarter);  // From 4 to 7.
  return {kSmallBytes / kGranule + 4 * doublings + quarters - 4, (quarters + 1) * quarter};
}

// The free blocks of one size class. Each holds the address of the next.
struct FreeList {
  void* first = nullptr;
  uint32_t bytes = 0;
  uint32_t least_bytes = 0;  // The lowest `bytes` since the last sweep. So much was never needed.
  // A list takes back only as many blocks as its thread has allocated. Otherwise a thread that
  // frees what others allocate would gather blocks that it never uses.
  size_t lent = 0;
};

// This has no destructor, so it stays usable while other thread-local objects are destroyed.
struct ThreadCache {
  void Push(SizeClass size, void* block) {
    FreeList& list = lists[size.index];
    *static_cast<void**>(block) = std::exchange(list.first, block);
    list.bytes += size.bytes;
    bytes += size.bytes;
  }
  void* Pop(SizeClass size) {
    FreeList& list = lists[size.index];
    list.least_bytes = std::min(list.least_bytes, list.bytes -= size.bytes);
    bytes -= size.bytes;
    return std::exchange(list.first, *static_cast<void**>(list.first));
  }
  // Frees as many bytes of each list as its field `amount` says.
  void Release(uint32_t FreeList::* amount) {
    for (SizeClass size = ClassOf(0); size.bytes <= kLargestBytes; size = ClassOf(size.bytes + 1)) {
      FreeList& list = lists[size.index];
      for (const uint32_t kept = list.bytes - list.*amount; list.bytes > kept;)
        ::operator delete(Pop(size));
      list.least_bytes = list.bytes;
    }
    frees = 0;
  }
  void Empty() { Release(&FreeList::bytes); }
  // Without this, each rare burst would add its sizes, and a thread would grow for hours.
  void Sweep() { Release(&FreeList::least_bytes); }

  std::array<FreeList, ClassOf(kLargestBytes).index + 1> lists{};
  size_t frees = 0;       // Since the last sweep.
  size_t bytes = 0;       // The size of all free blocks. bytes <= most_bytes.
  size_t most_bytes = 0;  // This is 0 on a thread that has never allocated, or that is ending.
  bool opened = false;
};
thread_local ThreadCache thread_cache;

struct CacheOwner {
  CacheOwner() { thread_cache.most_bytes = kKeptBytes; }
  ~CacheOwner() {
    thread_cache.Empty();
    thread_cache.most_bytes = 0;
  }
};

}  // namespace

void* AllocateBlock(size_t bytes) {
  if (kKeptBytes == 0 || bytes > kLargestBytes) return ::operator new(bytes);
  ThreadCache& cache = thread_cache;
  const SizeClass size = ClassOf(bytes);
  FreeList& list = cache.lists[size.index];
  ++list.lent;
  if (list.first != nullptr) return cache.Pop(size);
  if (!std::exchange(cache.opened, true)) thread_local const CacheOwner owner;
  return ::operator new(size.bytes);
}

void FreeBlock(void* block, size_t bytes) {
  ThreadCache& cache = thread_cache;
  if (bytes > kLargestBytes || cache.most_bytes == 0) return ::operator delete(block);
  const SizeClass size = ClassOf(bytes);
  FreeList& list = cache.lists[size.index];
  if (list.lent == 0) return ::operator delete(block);
  --list.lent;
  // A full cache starts afresh, or sizes that are no longer used would keep the others out.
  if (cache.bytes + size.bytes > cache.most_bytes) cache.Empty();
  cache.Push(size, block);
  if (++cache.frees == kFreesBetweenSweeps) cache.Sweep();
}

size_t KeptBlockBytes() { return thread_cache.bytes; }

}  // namespace gradwire
