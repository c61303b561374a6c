// Building messages for people.
#pragma once

#include <sstream>
#include <string>
#include <string_view>

#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

inline std::ostream& operator<<(std::ostream& out, const NodeId& id) {
  return out << id.ToString();
}
inline std::ostream& operator<<(std::ostream& out, const Status& status) {
  return out << status.ToString();
}

template <typename... Parts>
std::string StrCat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return std::move(out).str();
}

template <typename... Parts>
Status Fail(Code code, const Parts&... parts) {
  return {code, StrCat(parts...)};
}

// "a,b,c", cut to the first `most` items and a count of the rest.
template <typename Range>
std::string Join(const Range& items, size_t most = 16) {
  std::ostringstream out;
  size_t count = 0;
  for (const auto& item : items) {
    if (count++ < most) out << (count > 1 ? "," : "") << item;
  }
  if (count > most) out << ",+" << count - most;
  return std::move(out).str();
}

// `text` as a JSON string: in quotes, on one line, and valid UTF-8.
std::string Quote(std::string_view text);

// Such as "250ms" or "30s".
std::string FormatDuration(Duration duration);

// In a catch block: the text of the exception, whatever its type.
std::string ExceptionText();

// What errno means, for the current thread.
std::string ErrnoText();

inline const Status& StatusOf(const Status& status) { return status; }
template <typename T>
const Status& StatusOf(const Result<T>& result) {
  return result.status();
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
