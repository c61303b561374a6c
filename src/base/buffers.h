// What the library does with Buffers to avoid copies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "gradwire/buffer.h"

namespace gradwire {

struct internal::BufferOwners {
  static const std::shared_ptr<std::byte>& Of(const Buffer& buffer) { return buffer.data_; }
};

using Bytes = std::span<const std::byte>;

// A lent Buffer owns nothing. Whoever passes one on says how long its memory lasts.
inline Buffer Lend(Bytes bytes) {
  return {nullptr, const_cast<std::byte*>(bytes.data()), bytes.size()};
}
inline bool IsLent(const Buffer& buffer) {
  return !buffer.empty() && internal::BufferOwners::Of(buffer).use_count() == 0;
}
// Replaces a lent Buffer with a copy.
inline void Own(Buffer& buffer) {
  if (IsLent(buffer)) buffer = Buffer::Copy(buffer.bytes());
}

inline bool Overlap(Bytes a, Bytes b) {
  const std::less before;
  return !a.empty() && !b.empty() && before(a.data(), b.data() + b.size()) &&
         before(b.data(), a.data() + a.size());
}

constexpr uint64_t Padded(uint64_t bytes) { return (bytes + 7) & ~uint64_t{7}; }

// Whether `second` begins at the padded end of `first`, in the same memory.
bool Adjacent(const Buffer& first, const Buffer& second);
// Returns the parts one after another, each but the last padded to a multiple of 8 bytes. Parts
// that are adjacent already are not copied.
Buffer Concatenate(std::span<const Buffer> parts);

}  // namespace gradwire
