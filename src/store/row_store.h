// Rows of equal length under 64-bit keys. A row never moves, except when a write finds its page
// shared with a frozen copy.
#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "store/idle_queue.h"
#include "store/page_table.h"
#include "store/row_index.h"
#include "store/row_layout.h"

namespace gradwire::store {

class RowStore {
 public:
  struct Frozen {
    const float* Read(uint32_t row) const { return layout.Read(pages, row); }

    RowLayout layout;
    uint64_t size;
    RowIndex::Frozen index;
    FrozenPages pages;
  };

  RowStore(const std::shared_ptr<PagePool>& pool, RowLayout layout);

  const RowIndex& index() const { return index_; }
  uint64_t size() const { return index_.size(); }
  uint64_t bytes() const;
  ChangeLog& changes() { return changes_; }

  // This changes whenever a key gains or loses its row.
  uint64_t version() const { return version_; }

  const float* Read(uint32_t row) const { return layout_.Read(pages_, row); }
  float* Write(uint32_t row) {
    return reinterpret_cast<float*>(pages_.Write(layout_.PageOf(row)) + layout_.OffsetOf(row));
  }
  // As Write, and also raises the row's stamp to `stamp`. A row's stamp never goes back. The caller
  // notes the row in changes().
  float* Touch(uint32_t row, uint64_t stamp) {
    float* floats = Write(row);
    if (idle_ != nullptr && stamp > layout_.StampIn(floats)) SetStamp(floats, stamp);
    return floats;
  }

  // Makes a row of uninitialized floats for an absent key.
  uint32_t Insert(uint64_t key, uint64_t stamp);
  void Erase(uint64_t key);
  // The next two need a layout that keeps stamps. They erase rows in the order of (stamp, key).
  void EraseOlderThan(uint64_t stamp);
  void ShrinkTo(uint64_t rows);

  Frozen Freeze() { return {layout_, size(), index_.Freeze(), pages_.Freeze()}; }

 private:
  friend class RecentRows;
  friend class RowFinder;

  void SetStamp(float* row, uint64_t stamp) const {
    std::memcpy(row + layout_.floats(), &stamp, sizeof(stamp));
  }
  void EraseOrRequeueFront();

  RowLayout layout_;
  RowIndex index_;
  PageTable pages_;
  ChangeLog changes_;
  PagePool& pool_;  // pages_ keeps it alive.
  uint64_t version_ = 0;
  // While this stays the same, each key that has a row keeps it. No other store of the pool has it.
  uint64_t numbering_ = pool_.NewNumber();
  uint32_t first_unused_ = 0;      // The first row that was never given out.
  uint32_t last_erased_ = kNoRow;  // Heads a list: each erased row holds the next one's number.
  // Null until a row with a stamp exists. A write does not update the queue, so an entry's stamp
  // may be older than its row's. The entry is corrected when it reaches the front.
  std::unique_ptr<IdleQueue> idle_;
};

}  // namespace gradwire::store
