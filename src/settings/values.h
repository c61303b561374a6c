// Values as people type them. Each parser ignores surrounding space and letter case.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/text.h"
#include "gradwire/config.h"

namespace gradwire {

// The error for anything that is wrong with a setting.
template <typename... Parts>
Status Invalid(const Parts&... parts) {
  return Fail(Code::kInvalidArgument, parts...);
}

std::string_view Trimmed(std::string_view text);
// The trimmed, non-empty items between commas.
std::vector<std::string> SplitList(std::string_view text);
// `text` in quotes, cut short if it is too long for a message.
std::string Excerpt(std::string_view text);

std::optional<int> ParseInteger(std::string_view text);
// true, yes, on or 1, and their opposites.
std::optional<bool> ParseBoolean(std::string_view text);
// A number of seconds, or one with a unit from ns to h. Never negative.
std::optional<Duration> ParseDuration(std::string_view text);
// A number of bytes, or one with a unit such as KiB or MB.
std::optional<uint64_t> ParseBytes(std::string_view text);

// The parsers above accept what these two print.
std::string PrintDuration(Duration duration);
std::string PrintBytes(uint64_t bytes);

// How many insertions, deletions, changes and swaps of neighbours turn one text into the other.
int EditDistance(std::string_view from, std::string_view to);

}  // namespace gradwire
