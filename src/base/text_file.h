// Reading small text files, such as those of /proc and /sys, whose size is not known beforehand.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace gradwire {

// These two give an empty result for a file that cannot be read.
std::string TextOfFile(const std::string& path);
std::vector<std::string> WordsOfFile(const std::string& path);

// The number in words[index], or `otherwise` if that word is missing, negative or no number.
uint64_t CountAt(std::span<const std::string> words, size_t index, uint64_t otherwise = 0);

}  // namespace gradwire
