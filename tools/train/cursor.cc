#include "train/cursor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "train/errors.h"

namespace gradwire::train {
namespace {

constexpr int kCursorVersion = 1;

uint64_t Translate(const Cursor& cursor, const Layout& layout) {
  const Layout& old = cursor.layout;
  const uint64_t epoch = cursor.position / old.steps_per_epoch();
  const uint64_t rows_done = cursor.position % old.steps_per_epoch() * old.workers * old.batch;
  const uint64_t steps = layout.steps_per_epoch();
  return epoch * steps + std::min(rows_done / layout.workers / layout.batch, steps);
}

}  // namespace

std::string Cursor::Encode() const {
  return nlohmann::json{
      {"gradwire_train", kCursorVersion}, {"model", model},        {"rows", layout.rows},
      {"workers", layout.workers},        {"batch", layout.batch}, {"position", position}}
      .dump();
}

std::optional<Cursor> Cursor::Decode(std::string_view state) {
  if (state.empty()) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(state);
    if (json.at("gradwire_train") != kCursorVersion) {
      Refuse("the checkpoint is from a newer gradwire-train; restore it with that one");
    }
    Cursor cursor{.model = json.at("model"),
                  .layout = {json.at("rows"), json.at("workers"), json.at("batch")},
                  .position = json.at("position")};
    if (std::min({cursor.layout.rows, cursor.layout.workers, cursor.layout.batch}) == 0) {
      Refuse("the checkpoint's data cursor is damaged");
    }
    return cursor;
  } catch (const nlohmann::json::exception&) {
    Refuse("the checkpoint was not written by gradwire-train");
  }
}

uint64_t ResumePosition(std::span<const std::optional<Cursor>> cursors, size_t rank,
                        const Layout& layout) {
  if (cursors[rank] && cursors[rank]->layout == layout) return cursors[rank]->position;
  std::optional<uint64_t> slowest;
  for (const std::optional<Cursor>& cursor : cursors) {
    if (cursor) slowest = std::min(slowest.value_or(UINT64_MAX), Translate(*cursor, layout));
  }
  return slowest.value_or(0);
}

}  // namespace gradwire::train
