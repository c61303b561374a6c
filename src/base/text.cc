#include "base/text.h"

#include <cxxabi.h>
#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <clocale>
#include <cstring>
#include <nlohmann/json.hpp>
#include <ostream>

namespace gradwire {

std::string text_internal::FormatReal(double number) { return fmt::format("{:g}", number); }

std::string text_internal::FormatAll(fmt::format_args values) {
  std::string layout;
  for (int i = 0; values.get(i); ++i) layout += "{}";
  return fmt::vformat(layout, values);
}

std::vector<std::string> Split(std::string_view text, std::string_view separators) {
  std::vector<std::string> pieces;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find_first_of(separators, begin), text.size());
    if (end > begin) pieces.emplace_back(text.substr(begin, end - begin));
  }
  return pieces;
}

std::string AsciiLower(std::string_view text) {
  std::string lower(text);
  for (char& c : lower) c = IsAsciiLetter(c) ? static_cast<char>(c | 0x20) : c;
  return lower;
}

std::string AsciiUpper(std::string_view text) {
  std::string upper(text);
  for (char& c : upper) c = IsAsciiLetter(c) ? static_cast<char>(c & ~0x20) : c;
  return upper;
}

std::string Quote(std::string_view text) {
  return nlohmann::json(text).dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

size_t JsonStringEnd(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return at;
}

bool JsonNestsDeeper(std::string_view text, int most) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') i = JsonStringEnd(text, i);
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > most) return true;
  }
  return false;
}

std::string FormatDuration(Duration duration) {
  const int64_t ms = std::chrono::round<std::chrono::milliseconds>(duration).count();
  if (ms < 1000) return StrCat(ms, "ms");
  const int64_t tenths = (ms + 50) / 100;
  return tenths % 10 == 0 ? StrCat(tenths / 10, "s") : StrCat(tenths / 10, ".", tenths % 10, "s");
}

std::string ExceptionText() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (const abi::__forced_unwind&) {
    throw;  // The thread is being ended, which must not be stopped.
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

std::string InEnglish(const char* (*describe)(int), int number) {
  // glibc returns a static object for "C", so this allocates nothing and cannot fail.
  static const auto c_locale = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const auto threads_locale = ::uselocale(c_locale);
  const char* text = describe(number);
  ::uselocale(threads_locale);
  return text;
}

std::string ErrnoText(int number) {
  return InEnglish([](int each) -> const char* { return std::strerror(each); }, number);
}

std::ostream& operator<<(std::ostream& out, const NodeId& id) { return out << id.ToString(); }
std::ostream& operator<<(std::ostream& out, const Status& status) {
  return out << status.ToString();
}

}  // namespace gradwire
