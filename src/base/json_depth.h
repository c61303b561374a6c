// A check to run before parsing JSON, since walking deeply nested values could overflow the stack.
#pragma once

#include <string_view>

namespace gradwire {

// The index of the quote that ends the string which opens at `at`, or at least text.size().
constexpr size_t JsonStringEnd(std::string_view text, size_t at) {
  for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\' ? 1 : 0;
  return at;
}

// Whether arrays and objects nest more than `most` deep. The text need not be valid JSON.
constexpr bool JsonNestsDeeper(std::string_view text, int most) {
  int depth = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') i = JsonStringEnd(text, i);
    if (c == ']' || c == '}') --depth;
    if ((c == '[' || c == '{') && ++depth > most) return true;
  }
  return false;
}

}  // namespace gradwire
