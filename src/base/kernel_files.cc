#include "base/kernel_files.h"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <sstream>

#include "base/text.h"

namespace gradwire {
namespace {

bool ListsController(const std::string& list, const std::string& controller) {
  return ("," + list + ",").find("," + controller + ",") != std::string::npos;
}

// Lines are "number:controllers:path", and version 2 lists no controllers.
std::filesystem::path OwnCgroupPath(const std::string& controller, const std::string& root,
                                    bool version2) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(file, number, ':') &&
                                              std::getline(file, controllers, ':') &&
                                              std::getline(file, path);) {
    if (version2 ? controllers.empty() : ListsController(controllers, controller)) return path;
  }
  return {};
}

}  // namespace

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

std::vector<Cgroup> OwnCgroups(const std::string& controller, const std::string& root) {
  std::vector<Cgroup> cgroups;
  // A line is "id parent device top mounted_at ... - type source options".
  for (const std::string& line : Split(TextOfFile(root + "/proc/self/mountinfo"), "\n")) {
    const std::vector<std::string> words = Split(line, " ");
    const auto dash = std::ranges::find(words, "-");
    if (dash - words.begin() < 5 || words.end() - dash < 3) continue;
    const std::string &top = words[3], &mounted_at = words[4], &type = dash[1];
    const bool version2 = type == "cgroup2";
    if (!version2 && !(type == "cgroup" && ListsController(words.back(), controller))) continue;

    // A container often has only its own part of the tree mounted.
    const auto below = OwnCgroupPath(controller, root, version2).lexically_relative(top);
    if (below.empty() || *below.begin() == "..") continue;
    std::filesystem::path folder = root + mounted_at;
    for (const auto& name : "." / below) cgroups.push_back({folder /= name, version2});
  }
  return cgroups;
}

}  // namespace gradwire
