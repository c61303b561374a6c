// Reading the text files of /proc and /sys, which do not report their size.
#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace gradwire {

// These two give an empty result for a file that cannot be read.
std::string TextOfFile(const std::string& path);
std::vector<std::string> WordsOfFile(const std::string& path);

// The number in words[index], or `otherwise` if that word is missing, negative or no number.
uint64_t CountAt(std::span<const std::string> words, size_t index, uint64_t otherwise = 0);

struct Cgroup {
  std::filesystem::path folder;
  bool version2 = false;
};

// This process's cgroups for a controller such as "cpu", and their parents: any may set a limit.
// `root` is put before every path.
std::vector<Cgroup> OwnCgroups(const std::string& controller, const std::string& root = {});

}  // namespace gradwire
