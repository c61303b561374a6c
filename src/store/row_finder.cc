#include "store/row_finder.h"

#include <algorithm>

#include "base/hash.h"
#include "store/row_store.h"

namespace gradwire::store {
namespace {

constexpr size_t kRecentEntries = 4096;
constexpr size_t kRecentKeys = size_t{1} << 18;  // They take 12 bytes each.

}  // namespace

FoundRows RowFinder::Add(const RowStore& store, std::span<const uint64_t> keys) {
  const size_t first = std::exchange(used_, used_ + keys.size());
  searches_.push_back({&store, keys, first, false, false});
  store.index_.FetchBuckets(keys, buckets_.data() + first);
  return {&store, store.version(), rows_.data() + first};
}

void RowFinder::Finish() {
  for (auto& [store, keys, first, recalled, further] : searches_) {
    if (recalled) continue;
    further = store->index_.SearchBuckets(keys, buckets_.data() + first, rows_.data() + first,
                                          store->pages_, store->layout_);
  }
  for (const auto& [store, keys, first, recalled, further] : searches_) {
    if (further)
      store->index_.SearchFurther(keys, rows_.data() + first, store->pages_, store->layout_);
  }
}

void RowFinder::Clear() {
  searches_.clear();
  used_ = 0;
}

RecentRows::Entry& RecentRows::EntryFor(const RowStore& store, std::span<const uint64_t> keys) {
  entries_.resize(kRecentEntries);
  return entries_[Mix(keys.front() + Mix(keys.back() + store.numbering_)) % kRecentEntries];
}

void RecentRows::Forget(Entry& entry) { keys_ -= std::exchange(entry, {}).keys.size(); }

void RecentRows::Remember(std::span<const uint64_t> keys, const FoundRows& found) {
  if (keys.empty() || found.store == nullptr || found.version != found.store->version()) return;
  // Pulls that no push follows must not keep later ones out.
  if (keys_ + keys.size() > kRecentKeys) {
    for (Entry& entry : entries_) Forget(entry);
  }
  Entry& entry = EntryFor(*found.store, keys);
  Forget(entry);
  keys_ += keys.size();
  entry.numbering = found.store->numbering_;
  entry.keys.assign(keys.begin(), keys.end());
  entry.rows.assign(found.rows, found.rows + keys.size());
}

FoundRows RecentRows::Recall(const RowStore& store, std::span<const uint64_t> keys,
                             RowFinder& finder) {
  if (keys.empty() || keys_ == 0) return finder.Add(store, keys);
  Entry& entry = EntryFor(store, keys);
  if (entry.numbering != store.numbering_ || !std::ranges::equal(entry.keys, keys))
    return finder.Add(store, keys);

  const size_t first = std::exchange(finder.used_, finder.used_ + keys.size());
  uint32_t* const rows = finder.rows_.data() + first;
  const RowLayout layout = store.layout_;
  bool absent = false;  // Such a key may have gained a row since.
  for (size_t i = 0; const uint32_t row : entry.rows) {
    rows[i++] = row == kNoRow ? kFurther : row;
    absent |= row == kNoRow;
    if (row != kNoRow) layout.Prefetch(store.pages_, row);
  }
  finder.searches_.push_back({&store, keys, first, true, absent});
  Forget(entry);
  return {&store, store.version(), rows};
}

}  // namespace gradwire::store
