#include "cli/log/event.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstring>
#include <nlohmann/json.hpp>
#include <tuple>

#include "base/text.h"
#include "settings/values.h"

namespace gradwire::logs {
namespace {

constexpr std::string_view kTimeShape = "00000000 00:00:00.000000";
constexpr Micros kDay = 86'400 * kSecond;

bool IsDigit(char c) { return c >= '0' && c <= '9'; }

bool Skip(std::string_view& text, std::string_view start) {
  if (!text.starts_with(start)) return false;
  text.remove_prefix(start.size());
  return true;
}

// Takes a word and the space after it.
std::string_view TakeWord(std::string_view& text) {
  size_t end = 0;
  if (text.starts_with('"')) {
    for (end = 1; end < text.size() && text[end] != '"'; ++end) end += text[end] == '\\' ? 1 : 0;
  }
  const std::string_view word = text.substr(0, text.find(' ', end));
  text.remove_prefix(std::min(word.size() + 1, text.size()));
  return word;
}

std::optional<Event> ParseFromLevel(std::string_view text) {
  const auto time = ParseTime(text.substr(1, kTimeShape.size()));
  if (!time) return std::nullopt;
  Event event{.time = *time, .line = text};
  text.remove_prefix(1 + kTimeShape.size());
  while (!text.empty() && (text[0] == ' ' || IsDigit(text[0]))) text.remove_prefix(1);
  if (!Skip(text, "gradwire:")) return std::nullopt;
  text.remove_prefix(std::from_chars(text.begin(), text.end(), event.version).ptr - text.begin());
  if (!Skip(text, "] event=")) return std::nullopt;
  event.name = TakeWord(text);
  if (!Skip(text, "node=")) return std::nullopt;
  event.node = TakeWord(text);
  event.fields = text;
  return event.node.empty() ? std::nullopt : std::optional(event);
}

}  // namespace

bool TakeField(std::string_view& fields, std::string_view& key, std::string_view& value) {
  const size_t equals = fields.find('=');
  if (equals == std::string_view::npos) return false;
  key = fields.substr(0, equals);
  fields.remove_prefix(equals + 1);
  value = TakeWord(fields);
  return true;
}

std::string Unquote(std::string_view value) {
  if (!value.starts_with('"')) return std::string(value);
  const auto json = nlohmann::json::parse(value, nullptr, /*allow_exceptions=*/false);
  return json.is_string() ? json.get<std::string>() : std::string(value);
}

std::optional<Event> Event::Parse(std::string_view text) {
  constexpr size_t kLongestPrefix = 512;
  while (text.ends_with('\r')) text.remove_suffix(1);
  // Our own messages quote users' text, so nothing after a quote can pass for an event.
  for (size_t at = 0; at < std::min(text.size(), kLongestPrefix) && text[at] != '"'; ++at) {
    if (text[at] != 'I' && text[at] != 'W' && text[at] != 'E') continue;
    if (auto event = ParseFromLevel(text.substr(at))) return event;
  }
  return std::nullopt;
}

std::string_view Event::Raw(std::string_view key) const {
  std::string_view found;
  std::string_view value;
  for (std::string_view rest = fields; TakeField(rest, found, value);) {
    if (found == key) return value;
  }
  return {};
}

int64_t Event::Number(std::string_view key) const {
  // Far beyond any real count, and low enough that a damaged one cannot overflow a time.
  constexpr int64_t kMost = int64_t{1} << 56;
  const std::string_view text = Raw(key);
  int64_t number = 0;
  std::from_chars(text.begin(), text.end(), number);
  return std::clamp(number, -kMost, kMost);
}

Micros Event::Length(std::string_view key) const {
  return ParseDuration(Raw(key)).value_or(Duration()).count() / 1000;
}

bool Event::IsHop() const {
  return name == "send" || name == "receive" || name == "reply" || name == "done";
}

LogLevel Event::Level() const {
  if (line[0] != 'I') return line[0] == 'E' ? LogLevel::kError : LogLevel::kWarning;
  // glog has no letter for these.
  const bool debug = IsHop() || name == "table_call" || name == "step" || name == "recent";
  return debug ? LogLevel::kDebug : LogLevel::kInfo;
}

std::string Event::ToString() const {
  return std::string(line).replace(1, kTimeShape.size(), FormatTime(time));
}

std::string FormatTime(Micros time) {
  constexpr Micros kYear10000 = 2'932'897 * kDay;
  time = std::clamp<Micros>(time, 0, kYear10000 - 1);
  const std::chrono::year_month_day date(std::chrono::sys_days(std::chrono::days(time / kDay)));
  std::string text(kTimeShape);
  const auto put = [&text](size_t end, int64_t number, int digits) {
    for (; digits-- > 0; number /= 10) text[--end] = static_cast<char>('0' + number % 10);
  };
  put(4, static_cast<int>(date.year()), 4);
  put(6, static_cast<unsigned>(date.month()), 2);
  put(8, static_cast<unsigned>(date.day()), 2);
  const int64_t seconds = time % kDay / kSecond;
  put(11, seconds / 3600, 2);
  put(14, seconds / 60 % 60, 2);
  put(17, seconds % 60, 2);
  put(24, time % kSecond, 6);
  return text;
}

std::optional<Micros> ParseTime(std::string_view text) {
  const auto fits = [](char c, char shape) { return shape == '0' ? IsDigit(c) : c == shape; };
  if (!std::ranges::equal(text, kTimeShape, fits)) return std::nullopt;
  const auto get = [text](size_t at, size_t digits) {
    int number = 0;
    for (const char c : text.substr(at, digits)) number = number * 10 + (c - '0');
    return number;
  };
  const auto date = std::chrono::year(get(0, 4)) / get(4, 2) / get(6, 2);
  if (!date.ok() || get(9, 2) > 23 || get(12, 2) > 59 || get(15, 2) > 60) return std::nullopt;
  const int seconds = get(9, 2) * 3600 + get(12, 2) * 60 + get(15, 2);
  return std::chrono::sys_days(date).time_since_epoch().count() * kDay + seconds * kSecond +
         get(18, 6);
}

std::string FormatLength(Micros length) {
  const auto in = [length](double unit, const char* name) {
    const double amount = static_cast<double>(length) / unit;
    return fmt::format("{:.{}f}{}", amount, std::abs(amount) < 10 ? 2 : 1, name);
  };
  if (std::abs(length) < 1000) return StrCat(length, "us");
  return std::abs(length) < kSecond ? in(1e3, "ms") : in(1e6, "s");
}

std::string Printable(std::string_view text) {
  std::string printable;
  for (const char& c : text) {
    if (static_cast<unsigned char>(c) >= ' ') {
      printable += c;
    } else {
      const std::string quoted = Quote({&c, 1});
      printable.append(quoted, 1, quoted.size() - 2);
    }
  }
  return printable;
}

bool ByNode::operator()(std::string_view a, std::string_view b) const {
  return std::tuple(a.substr(0, 2), a.size(), a) < std::tuple(b.substr(0, 2), b.size(), b);
}

}  // namespace gradwire::logs
