#include "gradwire/buffer.h"

#include <algorithm>
#include <cstdint>
#include <cstring>

#include "base/recycler.h"

namespace gradwire {

Buffer Buffer::Allocate(size_t size) {
  if (size == 0) return {};
  // Tensors start on a cache line, so that no vector load straddles two.
  const size_t alignment = size <= 256 ? 8 : 64;
  size_t space = size + alignment - 8;
  auto words =
      std::allocate_shared_for_overwrite<uint64_t[]>(Recycler<uint64_t>(), (space + 7) / 8);
  void* data = words.get();
  return {std::move(words), std::align(alignment, size, data, space), size};
}

[[gnu::flatten]] Buffer Buffer::Copy(std::span<const std::byte> bytes) {
  Buffer copy = Allocate(bytes.size());
  if (!bytes.empty()) std::memcpy(copy.data(), bytes.data(), bytes.size());
  return copy;
}

Buffer Buffer::Slice(size_t offset, size_t size) const {
  offset = std::min(offset, size_);
  Buffer slice;
  slice.data_ = std::shared_ptr<std::byte>(data_, data() + offset);
  slice.size_ = std::min(size, size_ - offset);
  return slice;
}

bool Buffer::unique() const {
  if (data_.use_count() > 1) return false;
  // use_count() is a relaxed load. Taking and dropping a reference orders the caller's writes after
  // the reads of the thread that dropped the last other one.
  std::shared_ptr<std::byte>(data_).reset();
  return true;
}

}  // namespace gradwire
