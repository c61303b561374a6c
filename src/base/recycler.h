#pragma once

#include <cstddef>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace gradwire {

void* AllocateBlock(size_t bytes);
// Any thread may free a block. `bytes` must be the size that the block was allocated with.
void FreeBlock(void* block, size_t bytes);
// The size of the free blocks that this thread keeps.
size_t KeptBlockBytes();

// An allocator for what each call makes and frees. Every thread keeps a few MiB of the blocks that
// it has freed, for as long as it goes on using them. Small blocks come and go hundreds at a time,
// which overflows malloc's own cache of seven, and malloc hands large ones back to the kernel, so
// that their pages fault in again.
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

template <typename T>
using PooledVector = std::vector<T, Recycler<T>>;
template <typename T>
using PooledDeque = std::deque<T, Recycler<T>>;
template <typename Key, typename T>
using PooledMap = std::map<Key, T, std::less<>, Recycler<std::pair<const Key, T>>>;
using PooledString = std::basic_string<char, std::char_traits<char>, Recycler<char>>;

template <typename T, typename... Arguments>
std::shared_ptr<T> MakePooled(Arguments&&... arguments) {
  return std::allocate_shared<T>(Recycler<T>(), std::forward<Arguments>(arguments)...);
}

}  // namespace gradwire
