#include "store/row_finder.h"

#include <algorithm>

#include "base/hash.h"
#include "store/row_store.h"

namespace gradwire::store {
namespace {

constexpr size_t kRecentEntries = 16384;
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

uint32_t& RecentRows::HashedPlace(const RowStore& store, std::span<const uint64_t> keys) {
  by_hash_.resize(kRecentEntries);
  return by_hash_[Mix(keys.front() + Mix(keys.back() + store.numbering_)) % kRecentEntries];
}

RecentRows::Entry* RecentRows::Find(const RowStore& store, std::span<const uint64_t> keys) {
  const auto has_keys = [&](size_t place) {
    if (place >= entries_.size()) return false;
    const auto& [numbering, first, count] = entries_[place];
    return numbering == store.numbering_ &&
           std::ranges::equal(std::span(keys_).subspan(first, count), keys);
  };
  if (keys.empty() || unrecalled_ == 0) return nullptr;
  if (!has_keys(next_)) {
    const size_t place = HashedPlace(store, keys);
    if (!has_keys(place)) return nullptr;
    next_ = place;
  }
  return &entries_[next_++];
}

void RecentRows::Remember(std::span<const uint64_t> keys, const FoundRows& found) {
  if (keys.empty() || found.store == nullptr || found.version != found.store->version()) return;
  if (unrecalled_ == 0 || entries_.size() == kRecentEntries ||
      keys_.size() + keys.size() > kRecentKeys) {
    entries_.clear();
    keys_.clear();
    rows_.clear();
    unrecalled_ = next_ = 0;
  }
  HashedPlace(*found.store, keys) = entries_.size();
  entries_.push_back({found.store->numbering_, static_cast<uint32_t>(keys_.size()),
                      static_cast<uint32_t>(keys.size())});
  keys_.insert(keys_.end(), keys.begin(), keys.end());
  rows_.insert(rows_.end(), found.rows, found.rows + keys.size());
  ++unrecalled_;
}

FoundRows RecentRows::Recall(const RowStore& store, std::span<const uint64_t> keys,
                             RowFinder& finder) {
  store.changes_.Prefetch(keys.size());
  Entry* const entry = Find(store, keys);
  if (entry == nullptr) return finder.Add(store, keys);

  const size_t first = std::exchange(finder.used_, finder.used_ + keys.size());
  uint32_t* const rows = finder.rows_.data() + first;
  const RowLayout layout = store.layout_;
  bool absent = false;  // Such a key may have gained a row since.
  for (size_t i = 0; const uint32_t row : std::span(rows_).subspan(entry->first, entry->count)) {
    rows[i++] = row == kNoRow ? kFurther : row;
    absent |= row == kNoRow;
    if (row != kNoRow) layout.Prefetch(store.pages_, row);
  }
  finder.searches_.push_back({&store, keys, first, true, absent});
  entry->numbering = 0;
  --unrecalled_;
  return {&store, store.version(), rows};
}

}  // namespace gradwire::store
