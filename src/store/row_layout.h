#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "base/limits.h"
#include "store/marks.h"
#include "store/page_table.h"

namespace gradwire::store {

// Where rows lie in their pages. A row is its floats and, if it has any marks, then its key and
// those marks, all unpadded. Two values in half precision count as one float here.
class RowLayout {
 public:
  // A row has each mark of `kept`. The store can find the lowest of each mark of `ranked`.
  explicit RowLayout(size_t floats, MarkSet kept = {}, MarkSet ranked = {})
      : floats_(floats),
        row_bytes_((floats * sizeof(float)) +
                   (kept.empty() ? 0 : (1 + kept.size()) * sizeof(uint64_t))),
        shift_(PageShiftFor(row_bytes_)),
        kept_(kept),
        ranked_(ranked) {}

  size_t floats() const { return floats_; }
  MarkSet kept() const { return kept_; }
  MarkSet ranked() const { return ranked_; }
  size_t row_bytes() const { return row_bytes_; }
  size_t page_bytes() const { return row_bytes() << shift_; }
  size_t PageOf(uint32_t row) const { return row >> shift_; }
  size_t OffsetOf(uint32_t row) const { return (row & ((1U << shift_) - 1)) * row_bytes(); }

  template <typename Pages>
  const float* Read(const Pages& pages, uint32_t row) const {
    return reinterpret_cast<const float*>(pages.Read(PageOf(row)) + OffsetOf(row));
  }
  // This must be inlined: GCC drops a call to a function that only prefetches, as having no effect.
  [[gnu::always_inline]] void Prefetch(const PageTable& pages, uint32_t row) const {
    // The CPU's own prefetcher takes over in a longer row.
    const size_t bytes = std::min(row_bytes(), 4 * kCacheLine);
    const auto* start = reinterpret_cast<const std::byte*>(Read(pages, row));
    __builtin_prefetch(start);
    if (bytes <= kCacheLine && (bytes & (bytes - 1)) == 0) return;
    for (size_t at = kCacheLine; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
  }

  // Makes `pages` hold one more row, whose number is `row`. A table's first page starts small.
  void Extend(PageTable& pages, uint32_t row) const {
    const size_t needed = OffsetOf(row) + row_bytes_;
    const size_t roomy = PageOf(row) > 0 ? page_bytes() : std::bit_ceil(row + 1) * row_bytes();
    if (PageOf(row) == pages.size()) {
      pages.Append(roomy);
    } else if (needed > pages.last_bytes()) {
      pages.ResizeLast(roomy);
    }
  }

  uint64_t KeyIn(const float* row) const { return WordIn(row, 0); }
  uint64_t MarkIn(const float* row, Mark mark) const {
    return WordIn(row, 1 + kept_.PlaceOf(mark));
  }
  void SetKey(float* row, uint64_t key) const { SetWord(row, 0, key); }
  void SetMark(float* row, Mark mark, uint64_t value) const {
    SetWord(row, 1 + kept_.PlaceOf(mark), value);
  }
  bool HasExpired(const float* row, const Marks& oldest) const {
    return std::ranges::any_of(
        kAllMarks, [&](Mark mark) { return kept_.Has(mark) && MarkIn(row, mark) < oldest[mark]; });
  }

 private:
  uint64_t WordIn(const float* row, size_t place) const {
    uint64_t word = 0;
    std::memcpy(&word, row + floats_ + (2 * place), sizeof(word));
    return word;
  }
  void SetWord(float* row, size_t place, uint64_t word) const {
    std::memcpy(row + floats_ + (2 * place), &word, sizeof(word));
  }

  static int PageShiftFor(size_t row_bytes) {
    constexpr size_t kPageBytes = 8 * limits::kKiB;
    // Wide rows still come several to a page, to share what the page costs in padding and pointers.
    constexpr size_t kWideRowBytes = 16 * limits::kKiB;
    constexpr size_t kFewestPageRows = 16;
    if (row_bytes > kWideRowBytes) return 0;
    return std::countr_zero(std::bit_floor(std::max(kPageBytes / row_bytes, kFewestPageRows)));
  }

  uint32_t floats_;
  uint32_t row_bytes_;
  uint8_t shift_;  // A page holds 2^shift_ rows.
  MarkSet kept_;
  MarkSet ranked_;
};

}  // namespace gradwire::store
