#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "store/row_store.h"

namespace gradwire::store {

// All the rows of a store at one moment, or only some, in groups of a few hundred. Whatever takes a
// pass over the store is left to the thread that reads.
class Selection {
 public:
  using Entries = std::vector<IndexEntry>;

  // A null store counts as empty. Rows that have a mark below `oldest` are left out. With
  // `in_memory_order`, all the rows are read faster, but only after a pass that a lane has no time
  // for.
  Selection(RowStore* store, std::optional<RowSet> only, std::optional<Marks> oldest,
            bool in_memory_order);

  const FrozenRows& rows() const { return *rows_; }
  uint64_t most() const { return most_; }  // The size, with any expired rows.
  uint64_t size() const;
  size_t groups() const;
  Entries Group(size_t group) const;
  void AddExpired(std::vector<uint64_t>& keys) const;

 private:
  // The keys of a range of rows, which only the index has.
  struct Window {
    uint32_t first = 0;
    std::vector<uint64_t> keys;
    std::vector<uint8_t> present;
  };

  Entries Unsifted(size_t group) const;
  Entries RowsFrom(uint32_t first) const;
  Entries Sift(const Entries& entries, const Marks& oldest, bool expired) const;

  std::shared_ptr<const FrozenRows> rows_;
  std::optional<RowSet> only_;
  std::optional<Marks> oldest_;
  bool in_memory_order_;
  uint64_t most_ = 0;
  mutable std::optional<uint64_t> size_;
  mutable Entries chosen_;  // Those of `only_`.
  mutable Window window_;
};

}  // namespace gradwire::store
