#include "store/selection.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

namespace gradwire::store {
namespace {

constexpr uint32_t kGroupRows = 512;
// Each window costs a pass over the index, and 9 bytes for each of its rows.
constexpr uint32_t kLeastWindowRows = 1 << 19;
constexpr uint32_t kMostWindows = 8;

}  // namespace

Selection::Selection(RowStore* store, std::optional<RowSet> only, std::optional<Marks> oldest,
                     bool in_memory_order)
    : rows_(store != nullptr && store->size() > 0 ? store->Freeze() : nullptr),
      only_(std::move(only)),
      oldest_(oldest),
      in_memory_order_(in_memory_order) {
  if (rows_ != nullptr) most_ = only_ ? only_->Count() : rows_->size();
}

uint64_t Selection::size() const {
  if (!oldest_) return most_;
  if (!size_) {
    uint64_t live = 0;
    for (size_t group = 0; group < groups(); ++group) live += Group(group).size();
    size_ = live;
  }
  return size_.value_or(0);
}

size_t Selection::groups() const {
  if (only_ || most_ == 0) return (most_ + kGroupRows - 1) / kGroupRows;
  return in_memory_order_ ? (rows_->end() + kGroupRows - 1) / kGroupRows : rows_->index().groups();
}

Selection::Entries Selection::Group(size_t group) const {
  return oldest_ ? Sift(Unsifted(group), *oldest_, /*expired=*/false) : Unsifted(group);
}

void Selection::AddExpired(std::vector<uint64_t>& keys) const {
  if (!oldest_) return;
  const Marks oldest = *oldest_;
  for (size_t group = 0; group < groups(); ++group) {
    for (const IndexEntry& entry : Sift(Unsifted(group), oldest, /*expired=*/true))
      keys.push_back(entry.key);
  }
}

Selection::Entries Selection::Unsifted(size_t group) const {
  if (!only_) return in_memory_order_ ? RowsFrom(group * kGroupRows) : rows_->index().Group(group);
  if (chosen_.empty()) chosen_ = rows_->index().Select(*only_);
  const auto rest = std::span(chosen_).subspan(group * kGroupRows);
  const auto own = rest.first(std::min<size_t>(rest.size(), kGroupRows));
  return {own.begin(), own.end()};
}

Selection::Entries Selection::RowsFrom(uint32_t first) const {
  const uint32_t end = rows_->end();
  if (first - window_.first >= window_.keys.size()) {
    const uint32_t length = std::max(kLeastWindowRows, std::bit_ceil(end / kMostWindows));
    window_.first = first / length * length;
    window_.keys.resize(std::min(length, end - window_.first));
    window_.present.assign(window_.keys.size(), 0);
    rows_->index().KeysOfRows(window_.first, window_.keys, window_.present);
  }
  const auto keys = std::span(window_.keys).subspan(first - window_.first);
  const auto present = std::span(window_.present).subspan(first - window_.first);
  Entries entries(std::min(kGroupRows, end - first));
  size_t count = 0;
  for (uint32_t i = 0; i < entries.size(); ++i) {
    if (present[i] != 0) entries[count++] = {keys[i], first + i};
  }
  entries.resize(count);
  return entries;
}

Selection::Entries Selection::Sift(const Entries& entries, const Marks& oldest,
                                   bool expired) const {
  Entries sifted;
  rows_->Visit(entries, rows_->layout().floats(), [&](size_t i, const float* row) {
    if (rows_->layout().HasExpired(row, oldest) == expired) sifted.push_back(entries[i]);
  });
  return sifted;
}

}  // namespace gradwire::store
