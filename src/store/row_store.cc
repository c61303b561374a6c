#include "store/row_store.h"

namespace gradwire::store {

RowStore::RowStore(const std::shared_ptr<PagePool>& pool, RowLayout layout)
    : layout_(layout), index_(pool), pages_(pool, layout.page_bytes()), pool_(*pool) {}

uint64_t RowStore::bytes() const {
  return index_.bytes() + pages_.bytes() + changes_.bytes() +
         (idle_ == nullptr ? 0 : idle_->bytes());
}

uint32_t RowStore::Insert(uint64_t key, uint64_t stamp) {
  ++version_;
  uint32_t row = last_erased_;
  if (row != kNoRow) {
    std::memcpy(&last_erased_, Read(row), sizeof(last_erased_));
  } else {
    row = first_unused_++;
    if (layout_.PageOf(row) == pages_.size()) pages_.Append();
  }
  index_.Insert(key, row);
  changes_.NoteWritten(row);
  if (layout_.keeps_stamps()) {
    if (idle_ == nullptr) idle_ = std::make_unique<IdleQueue>();  // Even an empty deque allocates.
    SetStamp(Write(row), stamp);
    idle_->Add({stamp, key, row});
  }
  return row;
}

void RowStore::Erase(uint64_t key) {
  const uint32_t row = index_.Erase(key);
  if (row == kNoRow) return;
  ++version_;
  numbering_ = pool_.NewNumber();
  changes_.NoteErased(key, row);
  if (idle_ != nullptr) idle_->Remove(row);
  std::memcpy(Write(row), &last_erased_, sizeof(last_erased_));
  last_erased_ = row;
}

void RowStore::EraseOlderThan(uint64_t stamp) {
  while (size() > 0 && idle_->front().stamp < stamp) EraseOrRequeueFront();
}

void RowStore::ShrinkTo(uint64_t rows) {
  while (size() > rows) EraseOrRequeueFront();
}

void RowStore::EraseOrRequeueFront() {
  const IdleQueue::Entry front = idle_->front();
  const uint64_t stamp = layout_.StampIn(Read(front.row));
  if (stamp == front.stamp) {
    Erase(front.key);
  } else {
    idle_->Move(front.row, stamp);
  }
}

}  // namespace gradwire::store
