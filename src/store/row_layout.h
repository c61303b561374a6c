#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/limits.h"
#include "store/page_table.h"

namespace gradwire::store {

// Where rows lie in their pages. A row is its floats, then its stamp if one is kept, unpadded.
class RowLayout {
 public:
  RowLayout(size_t floats, bool keeps_stamps)
      : floats_(floats),
        row_bytes_((floats * sizeof(float)) + (keeps_stamps ? sizeof(uint64_t) : 0)),
        shift_(PageShiftFor(row_bytes_)) {}

  size_t floats() const { return floats_; }
  bool keeps_stamps() const { return row_bytes_ > floats_ * sizeof(float); }
  size_t row_bytes() const { return row_bytes_; }
  size_t page_bytes() const { return row_bytes_ << shift_; }
  size_t PageOf(uint32_t row) const { return row >> shift_; }
  size_t OffsetOf(uint32_t row) const { return (row & ((1U << shift_) - 1)) * row_bytes_; }

  template <typename Pages>
  const float* Read(const Pages& pages, uint32_t row) const {
    return reinterpret_cast<const float*>(pages.Read(PageOf(row)) + OffsetOf(row));
  }
  // This must be inlined: GCC drops a call to a function that only prefetches, as having no effect.
  [[gnu::always_inline]] void Prefetch(const PageTable& pages, uint32_t row) const {
    // The CPU's own prefetcher takes over in a longer row.
    const size_t bytes = std::min(row_bytes_, 4 * kCacheLine);
    const auto* start = reinterpret_cast<const std::byte*>(Read(pages, row));
    __builtin_prefetch(start);
    if (bytes <= kCacheLine && (bytes & (bytes - 1)) == 0) return;
    for (size_t at = kCacheLine; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
  }
  uint64_t StampIn(const float* row) const {
    uint64_t stamp = 0;
    std::memcpy(&stamp, row + floats_, sizeof(stamp));
    return stamp;
  }

 private:
  static int PageShiftFor(size_t row_bytes) {
    constexpr size_t kPageBytes = 8 * limits::kKiB;
    // Wide rows still come several to a page, to share what the page costs in padding and pointers.
    constexpr size_t kWideRowBytes = 16 * limits::kKiB;
    constexpr size_t kFewestPageRows = 16;
    if (row_bytes > kWideRowBytes) return 0;
    return std::countr_zero(std::bit_floor(std::max(kPageBytes / row_bytes, kFewestPageRows)));
  }

  size_t floats_;
  size_t row_bytes_;
  int shift_;  // A page holds 2^shift_ rows.
};

}  // namespace gradwire::store
