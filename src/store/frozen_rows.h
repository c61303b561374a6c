#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "base/mutex.h"
#include "store/row_index.h"

namespace gradwire::store {

// A RowStore's rows as they were at one moment, for another thread to read.
//
// The store goes on writing to the same pages, and first hands over a copy of each row that it is
// about to change. Copying whole pages would double the table within moments, as writes are spread.
class FrozenRows {
 public:
  // The store has no row from `end` on.
  FrozenRows(RowLayout layout, RowIndex& index, PageTable& pages, uint32_t end);

  const RowLayout& layout() const { return layout_; }
  uint64_t size() const { return size_; }
  uint32_t end() const { return end_; }
  const RowIndex::Frozen& index() const { return index_; }

  // Calls use(i, row) with the row of each entry. `use` will read mainly from float `offset` on.
  void Visit(std::span<const IndexEntry> entries, size_t offset, const auto& use) const {
    constexpr size_t kAhead = 16;
    for (size_t first = 0; first < entries.size(); first += kLockedRows) {
      const MutexLock lock(mutex_);
      for (size_t i = first; i < std::min(first + kLockedRows, entries.size()); ++i) {
        if (i + kAhead < entries.size()) {
          const float* ahead = layout_.Read(pages_, entries[i + kAhead].row) + offset;
          __builtin_prefetch(ahead);
          __builtin_prefetch(ahead + (kCacheLine / sizeof(float)) - 1);
        }
        const uint32_t row = entries[i].row;
        use(i, changed_.Has(row) ? layout_.Read(copies_, copy_of_.Find(row))
                                 : layout_.Read(pages_, row));
      }
    }
  }

  // Only the store's thread calls these two. It calls Keep before it writes to a row of `pages`.
  void Keep(uint32_t row, const PageTable& pages);
  bool is_current() const { return is_current_; }

 private:
  static constexpr size_t kLockedRows = 128;  // The store may have to wait for this many reads.

  const RowLayout layout_;
  const uint64_t size_;
  const uint32_t end_;
  const RowIndex::Frozen index_;
  const FrozenPages pages_;
  bool is_current_ = true;  // No row has been written since.

  // The store's thread changes the next three under this lock, and reads them without it.
  mutable Mutex mutex_;
  RowSet changed_;
  RowIndex copy_of_;  // Maps the number of a changed row to the number of its copy.
  PageTable copies_;
  HeldBytes held_{copies_.pool()};
};

}  // namespace gradwire::store
