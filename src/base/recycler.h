#pragma once

#include <cstddef>

namespace gradwire {

void* AllocateBlock(size_t bytes);
// Any thread may free a block. `bytes` must be the size that the block was allocated with.
void FreeBlock(void* block, size_t bytes);

// An allocator for the small objects that each request makes and frees. They come and go hundreds
// at a time, which overflows malloc's own per-thread cache of seven.
template <typename T>
struct Recycler {
  using value_type = T;

  Recycler() = default;
  template <typename U>
  Recycler(const Recycler<U>& /*other*/) {}
  friend bool operator==(const Recycler&, const Recycler&) = default;

  // NOLINTNEXTLINE(bugprone-sizeof-expression): a deque also allocates arrays of pointers.
  static constexpr size_t Size() { return sizeof(T); }
  T* allocate(size_t count) { return static_cast<T*>(AllocateBlock(count * Size())); }
  void deallocate(T* block, size_t count) { FreeBlock(block, count * Size()); }
};

}  // namespace gradwire
