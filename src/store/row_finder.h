#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/recycler.h"

namespace gradwire::store {

class RowStore;

// The rows of some keys, as a RowFinder found them. A shard uses them only if they are its own and
// no key has gained or lost a row since. Otherwise it looks for itself.
struct FoundRows {
  const RowStore* store = nullptr;
  uint64_t version = 0;
  const uint32_t* rows = nullptr;
};

// Finds keys in any number of stores together, and brings their rows into the cache. A request has
// only a few keys for each partition, too few for their cache misses to overlap among themselves.
class RowFinder {
 public:
  static constexpr size_t kKeys = 1024;

  // Whether so many more keys belong in this batch. Rows are fastest to use soon after they are
  // found, while the TLB still has their pages.
  bool Takes(size_t keys) const { return used_ < kEnoughKeys && keys <= kKeys - used_; }
  // The result is valid from Finish until Clear, and the store must not change before Finish.
  FoundRows Add(const RowStore& store, std::span<const uint64_t> keys);
  void Finish();
  void Clear();

 private:
  friend class RecentRows;
  static constexpr size_t kEnoughKeys = 192;

  struct Search {
    const RowStore* store;
    std::span<const uint64_t> keys;
    size_t first;  // Where its keys begin in buckets_ and rows_.
    bool recalled;
    bool further;
  };

  PooledVector<Search> searches_;
  size_t used_ = 0;
  std::array<const std::byte*, kKeys> buckets_;
  std::array<uint32_t, kKeys> rows_;
};

// Remembers where the keys of recent pulls were found, since a push mostly has the keys of a pull.
// That spares the push the index, which is half of its cache misses.
// All stores must share one pool.
class RecentRows {
 public:
  void Remember(std::span<const uint64_t> keys, const FoundRows& found);
  // Like finder.Add. It uses, and then forgets, what is remembered of exactly these keys.
  FoundRows Recall(const RowStore& store, std::span<const uint64_t> keys, RowFinder& finder);

 private:
  struct Entry {
    uint64_t numbering;  // The store's, when the rows were found. It is 0 once they are recalled.
    uint32_t first;      // Where its keys and rows begin in keys_ and rows_.
    uint32_t count;
  };

  Entry* Find(const RowStore& store, std::span<const uint64_t> keys);
  uint32_t& HashedPlace(const RowStore& store, std::span<const uint64_t> keys);

  // These three only grow, until all are recalled or they are full, and then start afresh.
  std::vector<Entry> entries_;
  std::vector<uint64_t> keys_;
  std::vector<uint32_t> rows_;
  size_t unrecalled_ = 0;
  // Pushes mostly come in the order of their pulls, so the entry after the last one is tried first.
  size_t next_ = 0;
  std::vector<uint32_t> by_hash_;  // Guesses at places in entries_.
};

}  // namespace gradwire::store
