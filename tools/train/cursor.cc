#include "train/cursor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "train/errors.h"

namespace gradwire::train {
namespace {

constexpr int kCursorVersion = 2;

uint64_t Translate(const Cursor& cursor, const Layout& layout) {
  const Layout& old = cursor.layout;
  const uint64_t epoch = cursor.position / old.steps_per_epoch();
  const uint64_t rows_done = cursor.position % old.steps_per_epoch() * old.workers * old.batch;
  const uint64_t steps = layout.steps_per_epoch();
  return epoch * steps + std::min(rows_done / layout.workers / layout.batch, steps);
}

}  // namespace

std::string Cursor::Encode() const {
  nlohmann::json json = {{"gradwire_train", kCursorVersion},
                         {"model", model},
                         {"rows", layout.rows},
                         {"workers", layout.workers},
                         {"batch", layout.batch},
                         {"position", position},
                         {"base", base}};
  if (data) json["data"] = *data;
  return json.dump();
}

std::optional<Cursor> Cursor::Decode(std::string_view state) {
  if (state.empty()) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(state);
    if (json.at("gradwire_train").get<int>() > kCursorVersion) {
      Refuse("the checkpoint is from a newer gradwire-train; restore it with that one");
    }
    Cursor cursor{.model = json.at("model"),
                  .layout = {json.at("rows"), json.at("workers"), json.at("batch")},
                  .position = json.at("position"),
                  .base = json.value("base", uint64_t{0})};
    if (json.contains("data")) cursor.data = json.at("data").get<uint64_t>();
    if (std::min({cursor.layout.rows, cursor.layout.workers, cursor.layout.batch}) == 0) {
      Refuse("the checkpoint's data cursor is damaged");
    }
    return cursor;
  } catch (const nlohmann::json::exception&) {
    Refuse("the checkpoint was not written by gradwire-train");
  }
}

std::vector<uint64_t> ResumePositions(std::span<const std::optional<Cursor>> cursors,
                                      const Layout& layout) {
  std::optional<uint64_t> slowest;
  uint64_t saved_workers = 0;
  for (const std::optional<Cursor>& cursor : cursors) {
    if (!cursor) continue;
    slowest = std::min(slowest.value_or(UINT64_MAX), Translate(*cursor, layout));
    saved_workers = std::max(saved_workers, cursor->layout.workers);
  }
  // A worker of the saved job that left no cursor had not ended its first step.
  for (size_t rank = 0; rank < cursors.size() && rank < saved_workers; ++rank) {
    if (!cursors[rank]) slowest = 0;
  }
  std::vector<uint64_t> positions;
  for (const std::optional<Cursor>& cursor : cursors) {
    positions.push_back(cursor && cursor->layout == layout ? cursor->position
                                                           : slowest.value_or(0));
  }
  return positions;
}

}  // namespace gradwire::train
