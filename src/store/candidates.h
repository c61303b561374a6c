#pragma once

#include <cstdint>
#include <cstring>
#include <memory>

#include "store/row_store.h"

namespace gradwire::store {

// The keys that have been pushed, but too few times to get a row. Counts are exact, since a sketch
// could not move between partitions with its keys.
class Candidates {
 public:
  explicit Candidates(const std::shared_ptr<PagePool>& pool) : store_(pool, RowLayout(1, true)) {}

  // A candidate's row is one float, which holds the bits of its count.
  static uint32_t SightingsIn(const float* row) {
    uint32_t sightings = 0;
    std::memcpy(&sightings, row, sizeof(sightings));
    return sightings;
  }

  uint32_t Sightings(uint64_t key) const {
    const uint32_t row = store_.index().Find(key);
    return row == kNoRow ? 0 : SightingsIn(store_.Read(row));
  }

  void Record(uint64_t key, uint32_t sightings, uint64_t stamp) {
    uint32_t row = store_.index().Find(key);
    if (row == kNoRow) row = store_.Insert(key, stamp);
    std::memcpy(store_.Touch(row, stamp), &sightings, sizeof(sightings));
    store_.changes().NoteWritten(row);
  }

  RowStore& store() { return store_; }
  const RowStore& store() const { return store_; }

 private:
  RowStore store_;
};

}  // namespace gradwire::store
