#include "store/frozen_rows.h"

#include <cstring>

namespace gradwire::store {

FrozenRows::FrozenRows(RowLayout layout, RowIndex& index, PageTable& pages, uint32_t end)
    : layout_(layout),
      size_(index.size()),
      end_(end),
      index_(index.Freeze()),
      pages_(pages.Freeze()),
      copy_of_(pages.pool()),
      copies_(pages.pool(), layout.page_bytes()) {}

void FrozenRows::Keep(uint32_t row, const PageTable& pages) {
  is_current_ = false;
  if (row >= end_ || changed_.Has(row)) return;
  if (pages.Read(layout_.PageOf(row)) != pages_.Read(layout_.PageOf(row))) return;
  const MutexLock lock(mutex_);
  const auto copy = static_cast<uint32_t>(copy_of_.size());
  layout_.Extend(copies_, copy);
  std::memcpy(copies_.WriteInPlace(layout_.PageOf(copy)) + layout_.OffsetOf(copy),
              layout_.Read(pages_, row), layout_.row_bytes());
  copy_of_.Insert(row, copy);
  changed_.Add(row);
  held_.Set(copies_.bytes() + copy_of_.bytes());
}

}  // namespace gradwire::store
