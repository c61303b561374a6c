#include "store/row_layout.h"

#include <algorithm>
#include <bit>

#include "base/limits.h"

namespace gradwire::store {
namespace {

constexpr size_t kRowPageBytes = 8 * limits::kKiB;
// Wide rows still come several to a page, to share what the page costs in padding and pointers.
constexpr size_t kWideRowBytes = 16 * limits::kKiB;
constexpr size_t kFewestPageRows = 16;

int PageShiftFor(size_t row_bytes) {
  if (row_bytes > kWideRowBytes) return 0;
  return std::countr_zero(std::bit_floor(std::max(kRowPageBytes / row_bytes, kFewestPageRows)));
}

}  // namespace

RowLayout::RowLayout(size_t floats, bool keeps_stamps)
    : floats_(floats),
      row_bytes_((floats * sizeof(float)) + (keeps_stamps ? sizeof(uint64_t) : 0)),
      shift_(PageShiftFor(row_bytes_)) {}

}  // namespace gradwire::store
