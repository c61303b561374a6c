// Building and scanning text. Nothing here follows the program's locale.
#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <charconv>
#include <iosfwd>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {
namespace text_internal {

std::string FormatReal(double number);
std::string FormatAll(fmt::format_args values);

// Reduces a part to one of a few types, so that many calls share each instance of Concatenate.
template <typename T>
auto ValueOf(const T& part) {
  if constexpr (std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view> ||
                std::is_array_v<T>) {
    return std::string_view(part);
  } else if constexpr (std::is_pointer_v<T>) {
    return std::string_view(part != nullptr ? part : "");
  } else if constexpr (std::is_integral_v<T>) {
    constexpr bool kIsByte = sizeof(T) == 1 && !std::is_same_v<T, bool>;
    return static_cast<std::conditional_t<kIsByte, char, decltype(+part)>>(part);
  } else if constexpr (std::is_floating_point_v<T>) {
    return FormatReal(part);
  } else {
    return part.ToString();
  }
}

template <typename... Values>
std::string Concatenate(const Values&... values) {
  return FormatAll(fmt::make_format_args(values...));
}

}  // namespace text_internal

// The parts, one after another. A part is a string, a number, or anything with a ToString method.
// As in a stream, a bool is 0 or 1, a uint8_t is a character, and a real number has six significant
// digits. For any other layout, use fmt::format.
template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  return text_internal::Concatenate(text_internal::ValueOf(parts)...);
}

template <typename... Parts>
Status Fail(Code code, const Parts&... parts) {
  return {code, StrCat(parts...)};
}

// Such as "a,b,c,+5": the first `most` items, then the count of the rest.
template <typename Range>
std::string Join(const Range& items, size_t most = 16) {
  std::string text;
  size_t count = 0;
  for (const auto& item : items) {
    if (count++ < most) text += StrCat(count > 1 ? "," : "", item);
  }
  return count > most ? StrCat(text, ",+", count - most) : text;
}

// The non-empty pieces of `text` between any of the characters in `separators`.
std::vector<std::string> Split(std::string_view text, std::string_view separators);

// These two change the case of the ASCII letters only.
std::string AsciiLower(std::string_view text);
std::string AsciiUpper(std::string_view text);

constexpr bool IsAsciiDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsAsciiLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// `text` as a JSON string: in quotes, on one line, and valid UTF-8.
std::string Quote(std::string_view text);

// The index of the quote that ends the JSON string that opens at `at`, or at least text.size().
size_t JsonStringEnd(std::string_view text, size_t at);
// Check this before parsing, since a walk over deeply nested values could overflow the stack.
bool JsonNestsDeeper(std::string_view text, int most);

// Such as "250ms" or "30s".
std::string FormatDuration(Duration duration);

// The text of the exception that is being handled, whatever its type. Call it in a catch block.
std::string ExceptionText();

// Calls a library's `describe`, such as gai_strerror, without letting it translate its text.
std::string InEnglish(const char* (*describe)(int), int number);
// What an error number means, in English. The default is the calling thread's errno.
std::string ErrnoText(int number = errno);

std::ostream& operator<<(std::ostream& out, const NodeId& id);
std::ostream& operator<<(std::ostream& out, const Status& status);

inline const Status& StatusOf(const Status& status) { return status; }
template <typename T>
const Status& StatusOf(const Result<T>& result) {
  return result.status();
}

// `result`, with `context` put before the message of its error, if it has one.
template <typename T>
Result<T> WithContext(Result<T> result, std::string_view context) {
  return result.ok() ? std::move(result) : result.status().WithContext(context);
}

// Returns the number that all of `text` spells in decimal, if it fits in a Number.
template <typename Number>
std::optional<Number> ParseDecimal(std::string_view text) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

}  // namespace gradwire

// Returns the error, if any, of a Status or a Result.
#define GW_RETURN_IF_ERROR(expression)                                                      \
  do {                                                                                      \
    if (::gradwire::Status gw_status = ::gradwire::StatusOf(expression); !gw_status.ok()) { \
      return gw_status;                                                                     \
    }                                                                                       \
  } while (false)

// Declares or assigns `target` with the value of a Result, or returns the Result's error. It is
// several statements, so it cannot be the body of an `if` that has no braces.
#define GW_ASSIGN(target, expression) \
  GW_ASSIGN_VIA(GW_NAME(gw_result_, __LINE__), target, expression)
#define GW_ASSIGN_VIA(result, target, expression)                      \
  auto result = (expression); /* NOLINT(bugprone-macro-parentheses) */ \
  if (!(result).ok()) return (result).status();                        \
  target = std::move(*(result)) /* NOLINT(bugprone-macro-parentheses) */
#define GW_NAME(prefix, line) GW_PASTE(prefix, line)
#define GW_PASTE(prefix, line) prefix##line
