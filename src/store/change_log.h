// Which rows have been written, and which keys erased, since each of a few earlier saves.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "store/page_pool.h"

namespace gradwire::store {

// A set of row numbers, in one bit for each row.
class RowSet {
 public:
  bool Has(uint32_t row) const {
    return row / 64 < words_.size() && (words_[row / 64] >> (row % 64) & 1) != 0;
  }
  uint64_t Count() const;
  uint64_t bytes() const { return words_.size() * sizeof(uint64_t); }

  void Add(std::span<const uint32_t> rows);
  void Add(uint32_t row) {
    if (row / 64 >= words_.size()) words_.resize((row / 64) + 1);
    words_[row / 64] |= uint64_t{1} << (row % 64);
  }
  void Add(const RowSet& other);
  // Frees the room for the rows from `end` on, none of which is in the set.
  void Truncate(uint32_t end);
  void Remove(uint32_t row) {
    if (row / 64 < words_.size()) words_[row / 64] &= ~(uint64_t{1} << (row % 64));
  }

 private:
  std::vector<uint64_t> words_;
};

// The log is a series of periods, each of which began at a save. It records nothing before the
// first, so a job that never saves pays nothing for it.
class ChangeLog {
 public:
  struct Period {
    uint64_t save = 0;
    RowSet written;  // Only rows that still exist.
    // A key may repeat here, and may have been written again since.
    std::vector<uint64_t> erased;
  };

  void NoteWritten(std::span<const uint32_t> rows) {
    if (periods_.empty()) return;
    recent_.insert(recent_.end(), rows.begin(), rows.end());
    if (recent_.size() >= most_recent_) EnterRecent();
  }
  void NoteWritten(uint32_t row) { NoteWritten({&row, 1}); }
  // Fetches the memory that noting `rows` rows will write. As RowLayout::Prefetch, it is inlined.
  [[gnu::always_inline]] void Prefetch(size_t rows) const {
    const size_t end = std::min(recent_.size() + rows, recent_.capacity());
    for (size_t at = recent_.size(); at < end; at += kCacheLine / sizeof(uint32_t))
      __builtin_prefetch(recent_.data() + at, 1);
    if (end > 0) __builtin_prefetch(recent_.data() + end - 1, 1);
  }
  void NoteErased(uint64_t key, uint32_t row);
  void NoteMoved(uint32_t from, uint32_t to);
  // The store has no row from `end` on any more.
  void Truncate(uint32_t end);
  // Begins a period at `save`. Of the earlier saves, the log still tells only those in `kept`.
  void Begin(uint64_t save, std::span<const uint64_t> kept);
  // As Begin, for a log that is being copied. It does nothing if that period is the last already.
  void Continue(uint64_t save);
  void ForgetOldest();
  void Clear() { *this = {}; }

  // These are oldest first.
  std::span<const Period> periods();
  // The periods from `save` on. There are none if the log does not know that save.
  std::span<const Period> Since(uint64_t save);
  static Period Sum(std::span<const Period> periods);
  bool empty() const { return periods_.empty(); }
  uint64_t erasures() const { return erasures_; }
  uint64_t bytes() const;

 private:
  void EnterRecent();

  std::vector<Period> periods_;
  // Rows that have yet to be added to the last period. They wait until there are many for each
  // cache line of its set, since adding them at once would miss the cache for nearly every row.
  std::vector<uint32_t> recent_;
  uint32_t most_recent_ = 0;
  uint32_t erasures_ = 0;  // The sum of the sizes of every `erased`.
};

}  // namespace gradwire::store
