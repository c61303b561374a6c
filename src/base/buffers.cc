#include "base/buffers.h"

#include <algorithm>

namespace gradwire {

using internal::BufferOwners;

bool Adjacent(const Buffer& first, const Buffer& second) {
  const auto& a = BufferOwners::Of(first);
  const auto& b = BufferOwners::Of(second);
  return !IsLent(first) && !a.owner_before(b) && !b.owner_before(a) &&
         first.data() + Padded(first.size()) == second.data();
}

Buffer Concatenate(std::span<const Buffer> parts) {
  const Buffer* first = nullptr;
  const Buffer* last = nullptr;
  bool adjacent = true;
  size_t size = 0;
  for (const Buffer& part : parts) {
    if (part.empty()) continue;
    adjacent = adjacent && (last == nullptr || Adjacent(*last, part));
    size = Padded(size) + part.size();
    last = &part;
    if (first == nullptr) first = last;
  }
  if (first == nullptr) return {};
  if (adjacent) return {BufferOwners::Of(*first), first->data(), size};

  Buffer whole = Buffer::Allocate(size);
  std::byte* out = whole.data();
  for (const Buffer& part : parts) {
    out = std::ranges::copy(part.bytes(), out).out;
    if (&part != last) out = std::fill_n(out, Padded(part.size()) - part.size(), std::byte{});
  }
  return whole;
}

}  // namespace gradwire
