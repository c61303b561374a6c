#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

namespace gradwire::store {

// Finds the row with the lowest (mark, key), in about one byte for each row.
//
// This is a tournament: each group of rows has a winner, each group of winners has one, and so on.
// A change to a row replays only the matches that the row had won, so it never takes long.
class Ranking {
 public:
  static constexpr uint32_t kGroup = 16;

  // A mark and a key in one number, which compares without a branch.
  using Entry = __uint128_t;
  static constexpr Entry EntryOf(uint64_t mark, uint64_t key) { return Entry{mark} << 64 | key; }
  static constexpr uint64_t MarkOf(Entry entry) { return entry >> 64; }
  static constexpr uint64_t KeyOf(Entry entry) { return static_cast<uint64_t>(entry); }
  static constexpr Entry kVacant = ~Entry{0};  // That of a place with no row. It wins no match.

  Entry lowest() const { return rounds_.empty() ? kVacant : rounds_.back().front(); }
  static uint64_t BytesFor(uint64_t rows);

  // Makes room for the rows below `end`. The places that come or go have no rows.
  void Resize(uint32_t end);
  [[gnu::always_inline]] void Prefetch(uint32_t row) const {
    if (!rounds_.empty()) __builtin_prefetch(&rounds_[0][row / kGroup]);
  }
  // Call when a row has changed. `replay(first)` gives the lowest entry of the group from `first`.
  void Change(uint32_t row, Entry before, Entry after, const auto& replay) {
    size_t group = row / kGroup;
    for (size_t round = 0; round < rounds_.size(); ++round, group /= kGroup) {
      Entry& winner = rounds_[round][group];
      if (winner < after && winner != before) return;
      if (winner < after) after = round == 0 ? replay(group * kGroup) : Replay(round, group);
      before = std::exchange(winner, after);
    }
  }

 private:
  Entry Replay(size_t round, size_t group) const {
    const auto rest = std::span(rounds_[round - 1]).subspan(group * kGroup);
    return std::ranges::min(rest.first(std::min<size_t>(rest.size(), kGroup)));
  }

  std::vector<std::vector<Entry>> rounds_;  // The winners of each round. The last has one.
};

}  // namespace gradwire::store
