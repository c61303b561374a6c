#include "settings/values.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <limits>
#include <span>

namespace gradwire {
namespace {

struct Unit {
  std::string_view name;
  int64_t size;
};

// A value is printed in the first unit that divides it.
constexpr int64_t kSecond = 1'000'000'000;
constexpr auto kTimeUnits = std::to_array<Unit>({{"h", 3600 * kSecond},
                                                 {"m", 60 * kSecond},
                                                 {"s", kSecond},
                                                 {"ms", 1'000'000},
                                                 {"us", 1000},
                                                 {"ns", 1},
                                                 {"min", 60 * kSecond},
                                                 {"sec", kSecond},
                                                 {"", kSecond}});
constexpr auto kByteUnits = std::to_array<Unit>({{"GiB", 1 << 30},
                                                 {"MiB", 1 << 20},
                                                 {"KiB", 1 << 10},
                                                 {"", 1},
                                                 {"B", 1},
                                                 {"G", 1 << 30},
                                                 {"M", 1 << 20},
                                                 {"K", 1 << 10},
                                                 {"GB", 1'000'000'000},
                                                 {"MB", 1'000'000},
                                                 {"KB", 1000}});

// An amount that int64_t cannot hold becomes the largest one, which in effect is no limit.
std::optional<int64_t> ParseAmount(std::string_view text, std::span<const Unit> units) {
  text = Trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || !std::isfinite(number) || number < 0) return std::nullopt;
  const std::string suffix = AsciiLower(Trimmed(text.substr(end - text.data())));
  for (const Unit& unit : units) {
    if (AsciiLower(unit.name) != suffix) continue;
    const double amount = number * static_cast<double>(unit.size);
    return amount >= 0x1p63 ? std::numeric_limits<int64_t>::max() : std::llround(amount);
  }
  return std::nullopt;
}

std::string PrintAmount(int64_t amount, std::span<const Unit> units) {
  if (amount == 0) return "0";
  const auto unit = std::ranges::find_if(units, [&](Unit u) { return amount % u.size == 0; });
  return StrCat(amount / unit->size, unit->name);
}

}  // namespace

std::string_view Trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n\v\f";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return "";
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

std::vector<std::string> SplitList(std::string_view text) {
  std::vector<std::string> items;
  for (const std::string& item : Split(text, ",")) {
    if (!Trimmed(item).empty()) items.emplace_back(Trimmed(item));
  }
  return items;
}

std::string Excerpt(std::string_view text) {
  constexpr size_t kShown = 120;
  return Quote(text.substr(0, kShown)) + (text.size() > kShown ? "..." : "");
}

std::optional<int> ParseInteger(std::string_view text) {
  text = Trimmed(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  // Programs that keep every number as a float write 4 as 4.0.
  if (text.ends_with(".0")) text.remove_suffix(2);
  return ParseDecimal<int>(text);
}

std::optional<bool> ParseBoolean(std::string_view text) {
  const std::string word = AsciiLower(Trimmed(text));
  if (word == "true" || word == "yes" || word == "on" || word == "1") return true;
  if (word == "false" || word == "no" || word == "off" || word == "0") return false;
  return std::nullopt;
}

std::optional<Duration> ParseDuration(std::string_view text) {
  return std::optional<Duration>(ParseAmount(text, kTimeUnits));
}

std::optional<uint64_t> ParseBytes(std::string_view text) { return ParseAmount(text, kByteUnits); }

std::string PrintDuration(Duration duration) { return PrintAmount(duration.count(), kTimeUnits); }

std::string PrintBytes(uint64_t bytes) {
  const uint64_t most = std::numeric_limits<int64_t>::max();
  return PrintAmount(static_cast<int64_t>(std::min(bytes, most)), kByteUnits);
}

int EditDistance(std::string_view from, std::string_view to) {
  std::vector<std::vector<int>> cost(from.size() + 1, std::vector<int>(to.size() + 1));
  for (size_t i = 0; i <= from.size(); ++i) {
    for (size_t j = 0; j <= to.size(); ++j) {
      if (i == 0 || j == 0) {
        cost[i][j] = static_cast<int>(i + j);
        continue;
      }
      const int change = from[i - 1] == to[j - 1] ? 0 : 1;
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1, cost[i - 1][j - 1] + change});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost.back().back();
}

}  // namespace gradwire
