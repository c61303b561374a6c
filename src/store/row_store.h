// Rows of equal length under 64-bit keys. A pointer to a row lasts until a call that adds a row,
// compacts or vacates. A row's number lasts until version() changes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "store/frozen_rows.h"
#include "store/ranking.h"

namespace gradwire::store {

class RowStore {
 public:
  // The pool must outlive the store.
  RowStore(PagePool& pool, RowLayout layout);

  const RowLayout& layout() const { return layout_; }
  const RowIndex& index() const { return index_; }
  uint64_t size() const { return index_.size(); }
  // How many rows the store can hold before it needs more memory.
  uint64_t places() const { return end_; }
  uint64_t bytes() const;
  // What bytes() is at most after Pack, apart from the log of changes.
  static uint64_t MostBytes(const RowLayout& layout, uint64_t rows);
  ChangeLog& changes() { return changes_; }

  // This changes whenever a key gains or loses its row, or a row gets another number.
  uint64_t version() const { return version_; }

  const float* Read(uint32_t row) const { return layout_.Read(pages_, row); }
  // The caller notes the row in changes().
  float* Write(uint32_t row) {
    if (frozen_ != nullptr) [[unlikely]]
      KeepForFrozen(row);
    return reinterpret_cast<float*>(pages_.WriteInPlace(layout_.PageOf(row)) +
                                    layout_.OffsetOf(row));
  }
  // Fetches what Raise will need beside the row.
  [[gnu::always_inline]] void PrefetchRanks(uint32_t row) const {
    if (rankings_ == nullptr) return;
    for (const Ranking& ranking : *rankings_) ranking.Prefetch(row);
  }
  // Raises each of the row's marks that is below the one given.
  void Raise(uint32_t row, const Marks& marks);

  // Makes a row of uninitialized floats for an absent key.
  uint32_t Insert(uint64_t key, const Marks& marks);
  void Erase(uint64_t key);
  // The key with the lowest such mark, and the smallest of them. The layout must rank that mark.
  uint64_t LowestKey(Mark mark) const { return Ranking::KeyOf(RankingOf(mark).lowest()); }
  // Returns a key whose row has a ranked mark below `oldest`, if there is one.
  std::optional<uint64_t> ExpiredKey(const Marks& oldest) const;

  // If many rows have been erased, does a small part of the work to free their memory. Returns
  // false if there was nothing to do.
  bool CompactSome();
  // Frees at once all the memory that the rows do not need.
  void Pack();
  // Moves the pages with this number that the pool wants back. Returns false if there are none.
  bool Vacate(size_t page);

  std::shared_ptr<const FrozenRows> Freeze();
  // Frees what the store keeps for frozen copies, if they have all gone.
  void ForgetFrozen();

 private:
  friend class RecentRows;
  friend class RowFinder;
  using Rankings = std::array<Ranking, kAllMarks.size()>;

  // The places that erased rows have left. A compaction fills those below its limit with the rows
  // from beyond it, which it finds by a sweep of the index.
  struct Gaps {
    std::vector<uint32_t> usable;  // Some may lie beyond the limit.
    std::vector<uint32_t> beyond;
    uint64_t erasures = 0;          // Since the last compaction began.
    std::optional<uint32_t> sweep;  // Where the sweep goes on, while there is a compaction.
    uint32_t limit = kNoRow;
  };

  Ranking& RankingOf(Mark mark) const { return (*rankings_)[static_cast<size_t>(mark)]; }
  void KeepForFrozen(uint32_t row);
  // Gives a place another key and other marks, and tells the rankings.
  void Relabel(uint32_t row, uint64_t key, const Marks& marks);
  void Rerank(uint32_t row, Mark mark, Ranking::Entry before, Ranking::Entry after);
  Marks MarksOf(uint32_t row) const;
  uint32_t TakePlace();
  // Returns kNoRow if there is no gap below the limit.
  uint32_t TakeGap();
  void LeaveGap(uint32_t row);
  void SetEnd(uint32_t end);
  void TrimPages();
  void BeginCompaction(uint64_t limit);
  void GiveUpCompaction();
  void ContinueCompaction();
  uint32_t MoveDown(uint32_t row);

  RowLayout layout_;
  uint32_t end_ = 0;  // Each place below this one is a row or a gap.
  RowIndex index_;
  PageTable pages_;
  ChangeLog changes_;
  uint64_t version_ = 0;
  // While this stays the same, each key that has a row keeps its number. No other store of the pool
  // has it.
  uint64_t numbering_ = pages_.pool().NewNumber();
  // A job may have very many small stores, so each of these is null until it is needed.
  std::unique_ptr<std::vector<std::weak_ptr<FrozenRows>>> frozen_;
  std::unique_ptr<Rankings> rankings_;
  std::unique_ptr<Gaps> gaps_;
};

}  // namespace gradwire::store
