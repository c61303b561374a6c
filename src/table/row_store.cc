#include "table/row_store.h"

#include <algorithm>
#include <bit>

#include "base/limits.h"

namespace gradwire::table {
namespace {

constexpr size_t kRowPageBytes = 8 * limits::kKiB;
// Wide rows still come several to a page, to share what the page costs in padding and pointers.
constexpr size_t kWideRowBytes = 16 * limits::kKiB;
constexpr size_t kFewestPageRows = 16;
// The CPU's own prefetcher takes over in a longer row.
constexpr size_t kPrefetchBytes = 4 * kCacheLine;

int PageShiftFor(size_t row_bytes) {
  if (row_bytes > kWideRowBytes) return 0;
  return std::countr_zero(std::bit_floor(std::max(kRowPageBytes / row_bytes, kFewestPageRows)));
}

}  // namespace

RowLayout::RowLayout(size_t floats, bool keeps_steps)
    : floats_(floats),
      row_bytes_((floats * sizeof(float)) + (keeps_steps ? sizeof(uint64_t) : 0)),
      shift_(PageShiftFor(row_bytes_)) {}

RowStore::RowStore(const std::shared_ptr<PagePool>& pool, RowLayout layout)
    : layout_(layout), index_(pool), pages_(pool, layout.page_bytes()) {}

uint64_t RowStore::bytes() const {
  return index_.bytes() + pages_.bytes() + (idle_ == nullptr ? 0 : idle_->bytes());
}

void RowStore::Find(std::span<const uint64_t> keys, std::span<uint32_t> rows) const {
  index_.Find(keys, rows);
  const size_t bytes = std::min(layout_.row_bytes(), kPrefetchBytes);
  const bool one_line = kCacheLine % bytes == 0;
  for (const uint32_t row : rows.first(keys.size())) {
    if (row == kNoRow) continue;
    const auto* start = reinterpret_cast<const std::byte*>(Read(row));
    __builtin_prefetch(start);
    if (one_line) continue;
    for (size_t at = kCacheLine; at < bytes; at += kCacheLine) __builtin_prefetch(start + at);
    __builtin_prefetch(start + bytes - 1);
  }
}

uint32_t RowStore::Insert(uint64_t key, uint64_t step) {
  uint32_t row = erased_;
  if (row != kNoRow) {
    std::memcpy(&erased_, Read(row), sizeof(erased_));
  } else {
    row = unused_++;
    if (layout_.PageOf(row) == pages_.size()) pages_.Append();
  }
  index_.Insert(key, row);
  if (layout_.keeps_steps()) {
    if (idle_ == nullptr) idle_ = std::make_unique<IdleQueue>();  // Even an empty deque allocates.
    SetStep(Write(row), step);
    idle_->Add({step, key, row});
  }
  return row;
}

void RowStore::Erase(uint64_t key) {
  const uint32_t row = index_.Erase(key);
  if (row == kNoRow) return;
  if (idle_ != nullptr) idle_->Remove(row);
  std::memcpy(Write(row), &erased_, sizeof(erased_));
  erased_ = row;
}

void RowStore::EraseOlderThan(uint64_t step) {
  while (size() > 0 && idle_->front().step < step) EraseOrRequeueFront();
}

void RowStore::ShrinkTo(uint64_t rows) {
  while (size() > rows) EraseOrRequeueFront();
}

void RowStore::EraseOrRequeueFront() {
  const IdleQueue::Entry front = idle_->front();
  const uint64_t last_step = layout_.StepOf(Read(front.row));
  if (last_step == front.step) {
    Erase(front.key);
  } else {
    idle_->Move(front.row, last_step);
  }
}

}  // namespace gradwire::table
