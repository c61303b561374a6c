#include "base/text_file.h"

#include <charconv>
#include <fstream>
#include <sstream>

#include "base/text.h"

namespace gradwire {

std::string TextOfFile(const std::string& path) {
  std::ostringstream text;
  text << std::ifstream(path).rdbuf();  // This copies bytes, and so ignores the locale.
  return std::move(text).str();
}

std::vector<std::string> WordsOfFile(const std::string& path) {
  return Split(TextOfFile(path), " \t\n");
}

uint64_t CountAt(std::span<const std::string> words, size_t index, uint64_t otherwise) {
  const std::string_view word = index < words.size() ? std::string_view(words[index]) : "";
  uint64_t count = otherwise;
  std::from_chars(word.data(), word.data() + word.size(), count);
  return count;
}

}  // namespace gradwire
