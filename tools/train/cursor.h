// Where a worker stands in the data, and where it goes on from after a restore.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace gradwire::train {

// How an epoch is cut into steps. Every worker takes them all, even if its last one is empty: one
// that stopped early would hold up the others' pulls while it waits for them to finish.
struct Layout {
  uint64_t rows = 1;  // Of all workers.
  uint64_t workers = 1;
  uint64_t batch = 1;  // For each worker.

  uint64_t steps_per_epoch() const { return (rows - 1) / workers / batch + 1; }
  uint64_t largest_batch() const { return std::min(batch, (rows - 1) / workers + 1); }
  friend bool operator==(const Layout&, const Layout&) = default;
};

// What a worker puts into checkpoints.
struct Cursor {
  std::string model;
  Layout layout;
  uint64_t position = 0;  // Steps done since the start of the first epoch.

  std::string Encode() const;
  // Gives none for an empty state, and refuses one that this trainer did not write.
  static std::optional<Cursor> Decode(std::string_view state);
};

// The position in `layout` at which worker `rank` goes on, given every worker's restored cursor.
// If the layout has changed, all start where the slowest was, so that no row is left out.
uint64_t ResumePosition(std::span<const std::optional<Cursor>> cursors, size_t rank,
                        const Layout& layout);

}  // namespace gradwire::train
