// Maps a key to the number of its row.
//
// This is extendible hashing: a directory over the high bits of Mix(key) points to a segment, one
// page of cache-line buckets. A full segment splits in two, so growth moves a few hundred keys at a
// time, and segments lie in the order of their hashes. An index with a single segment begins with
// one bucket, and doubles its buckets until the segment is whole.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "store/change_log.h"
#include "store/page_table.h"
#include "store/row_layout.h"

namespace gradwire::store {

inline constexpr uint32_t kNoRow = UINT32_MAX;
// This stands in for the row of a key that RowIndex::SearchFurther has yet to look for.
inline constexpr uint32_t kFurther = kNoRow - 1;

struct IndexEntry {
  uint64_t key;
  uint32_t row;
};

class RowIndex {
 public:
  // The entries at one moment, in groups of a few hundred.
  struct Frozen {
    size_t groups() const { return segments.size() + 1; }
    std::vector<IndexEntry> Group(size_t group) const;
    // Returns the entries of these rows, in the order of the groups.
    std::vector<IndexEntry> Select(const RowSet& rows) const;
    // Sets keys[i] to the key of row `first + i`, and present[i] to 1, wherever there is such a
    // row.
    void KeysOfRows(uint32_t first, std::span<uint64_t> keys, std::span<uint8_t> present) const;

    FrozenPages segments;
    size_t buckets;  // In each segment.
    std::map<uint64_t, IndexEntry> crowded;
  };

  explicit RowIndex(PagePool& pool);

  uint64_t size() const { return size_; }
  uint64_t bytes() const;
  // What an index of so many keys takes at most, if none has been erased since the last sweep.
  static uint64_t MostBytes(uint64_t keys);

  // Returns the key's row, or kNoRow if the key is absent.
  uint32_t Find(uint64_t key) const;
  // These three find many keys in passes, so that their cache misses overlap. A caller runs each
  // pass on all its indexes before the next. The first prefetches each key's first bucket.
  void FetchBuckets(std::span<const uint64_t> keys, const std::byte** buckets) const;
  // The second fills in `rows`, and prefetches each row as soon as its number is known. It returns
  // whether some keys may lie in a later bucket, which the third pass then looks at.
  bool SearchBuckets(std::span<const uint64_t> keys, const std::byte* const* buckets,
                     uint32_t* rows, const PageTable& row_pages, const RowLayout& layout) const;
  void SearchFurther(std::span<const uint64_t> keys, uint32_t* rows, const PageTable& row_pages,
                     const RowLayout& layout) const;
  // The key must be absent.
  void Insert(uint64_t key, uint32_t row);
  // Returns the row that the key had, or kNoRow.
  uint32_t Erase(uint64_t key);

  // Returns the first `count` entries with Mix(key) >= from, in the order of Mix(key).
  std::vector<IndexEntry> InHashOrder(uint64_t from, size_t count) const;
  Frozen Freeze() { return {pages_.Freeze(), buckets(), crowded_ ? *crowded_ : Crowded()}; }
  void ForgetFrozen() { pages_.ForgetFrozen(); }

  // Does one segment's part of a sweep, which merges the segments that erasures have left thin.
  // Each row from `limit` on is given the number that `move` returns for it. `from` starts at 0,
  // and is then what the last call returned. The last call of a sweep returns nothing.
  using Move = std::function<uint32_t(uint32_t row)>;
  std::optional<uint32_t> Sweep(uint32_t from, uint32_t limit, const Move& move);
  size_t pages() const { return pages_.size(); }
  void Vacate(size_t page);

 private:
  using Crowded = std::map<uint64_t, IndexEntry>;
  struct Segment {
    uint32_t start;  // The lowest position of a key in it.
    uint16_t size;
    uint8_t depth;  // How many leading bits the positions of its keys share. At most `depth_`.
  };

  size_t buckets() const { return size_t{bucket_mask_} + 1; }
  size_t SlotAt(uint32_t position) const { return uint64_t{position} >> (32 - depth_); }
  size_t SlotOf(uint64_t hash) const;
  // Makes the directory point to the segment's page.
  void Publish(uint32_t segment);
  // Returns the page of a segment for a change, and keeps the directory pointing to it.
  std::byte* WritePage(uint32_t segment);
  // Puts `entries` in the segment in place of those that it has.
  void Fill(uint32_t segment, std::span<const IndexEntry> entries);
  std::vector<IndexEntry> EntriesIn(uint32_t segment) const;
  // Gives the only segment the fewest buckets that hold so many keys.
  void ResizeFor(size_t keys);
  void Split(uint32_t segment);
  // Merges the segment into its lower neighbour, if the two came of one split and fit in one.
  bool MergeDown(uint32_t segment);
  void EndSweep(uint32_t limit, const Move& move);

  PageTable pages_;  // Page i holds the buckets of segments_[i].
  std::vector<Segment> segments_;
  // Each of these has 2^depth_ slots, or none while there is no key. A search needs only the page.
  std::vector<const std::byte*> directory_;
  std::vector<uint32_t> segment_of_;
  uint32_t size_ = 0;
  uint8_t depth_ = 0;
  uint8_t bucket_mask_ = 0;
  // The keys, by hash, whose segments are full and may split no further. Only keys chosen to
  // collide come here. Without this map they would double the directory until memory ran out.
  std::unique_ptr<Crowded> crowded_;
};

}  // namespace gradwire::store
