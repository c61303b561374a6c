#include "gradwire/buffer.h"

#include <algorithm>
#include <cstdint>

namespace gradwire {

Buffer Buffer::Allocate(size_t size) {
  if (size == 0) return {};
  // Tensors start on a cache line, so that no vector load straddles two.
  const size_t alignment = size >= 4096 ? 64 : 8;
  size_t space = size + alignment - 8;
  const auto words = std::make_shared_for_overwrite<uint64_t[]>((space + 7) / 8);
  void* data = words.get();
  return {words, std::align(alignment, size, data, space), size};
}

Buffer Buffer::Copy(std::span<const std::byte> bytes) {
  Buffer copy = Allocate(bytes.size());
  std::ranges::copy(bytes, copy.data());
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
