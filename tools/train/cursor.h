// Where a worker stands in the data, and where it goes on from after a restore.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gradwire::train {

// How an epoch is cut into steps. Every worker takes them all, even if its last one is empty: one
// that stopped early would hold up the others' pulls while it waits for them to finish.
struct Layout {
  uint64_t rows = 1;  // Of all workers.
  uint64_t workers = 1;
  uint64_t batch = 1;  // For each worker.

  uint64_t steps_per_epoch() const { return (rows - 1) / workers / batch + 1; }
  // Gives the largest number where the product would overflow.
  uint64_t StepsIn(uint64_t epochs) const {
    return epochs > UINT64_MAX / steps_per_epoch() ? UINT64_MAX : epochs * steps_per_epoch();
  }
  uint64_t largest_batch() const { return std::min(batch, (rows - 1) / workers + 1); }
  friend bool operator==(const Layout&, const Layout&) = default;
};

// What a worker puts into checkpoints.
struct Cursor {
  std::string model;
  Layout layout;
  uint64_t position = 0;         // Steps done since the start of the first epoch.
  std::optional<uint64_t> data;  // The sum of the training data's digests. Version 1 has none.
  uint64_t base = 0;  // A hash of the path that --restore named when the run began, or 0.

  // Without a digest, the number of rows is all there is to go by.
  bool HasDataOf(const Cursor& other) const {
    return layout.rows == other.layout.rows && (!data || !other.data || data == other.data);
  }

  std::string Encode() const;
  // Gives none for an empty state, and refuses one that this trainer did not write.
  static std::optional<Cursor> Decode(std::string_view state);
};

// The position in `layout` at which each worker goes on, given the cursors that they restored. If
// the layout has changed, all start where the slowest was, so that no row is left out.
std::vector<uint64_t> ResumePositions(std::span<const std::optional<Cursor>> cursors,
                                      const Layout& layout);

}  // namespace gradwire::train
