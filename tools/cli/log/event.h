// Reading one line of docs/log-format.md.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "gradwire/log.h"

namespace gradwire::logs {

// Microseconds: since 1970 in UTC, or between two times.
using Micros = int64_t;
inline constexpr Micros kSecond = 1'000'000;

// Takes the first key=value off `fields`. The value keeps any quotes.
bool TakeField(std::string_view& fields, std::string_view& key, std::string_view& value);
std::string Unquote(std::string_view value);

// It points into the text that it was parsed from.
struct Event {
  // Empty for any other program's line. A launcher's prefix is skipped.
  static std::optional<Event> Parse(std::string_view text);

  // These give nothing, or 0, for a field that is absent.
  std::string_view Raw(std::string_view key) const;
  std::string Text(std::string_view key) const { return Unquote(Raw(key)); }
  int64_t Number(std::string_view key) const;
  Micros Length(std::string_view key) const;  // Of a time such as 3.5s.

  // One of the four events of a request's way.
  bool IsHop() const;
  LogLevel Level() const;
  // The line, with `time` in it.
  std::string ToString() const;

  Micros time = 0;
  int version = 0;
  std::string_view line;  // Without the prefix.
  std::string_view name;
  std::string_view node;
  std::string_view fields;
};

// As in a line: 20260131 23:59:59.000123
std::string FormatTime(Micros time);
std::optional<Micros> ParseTime(std::string_view text);
// Such as 85us, 1.25ms or 3.1s.
std::string FormatLength(Micros length);
// With control characters escaped, so that a user's text stays on its line.
std::string Printable(std::string_view text);

// Puts the scheduler first, then servers and workers by rank.
struct ByNode {
  using is_transparent = void;
  bool operator()(std::string_view a, std::string_view b) const;
};

}  // namespace gradwire::logs
