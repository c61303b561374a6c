#include "train/saved_states.h"

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

namespace gradwire::train {
namespace {

// Gives an empty path if there is no checkpoint.
std::filesystem::path NewestManifest(const std::string& folder) {
  constexpr std::string_view kPrefix = "gradwire-checkpoint-";
  std::filesystem::path manifest;
  if (!std::filesystem::exists(folder)) return manifest;
  std::string newest;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    const bool numbered = name.starts_with(kPrefix) &&
                          name.find_first_not_of("0123456789", kPrefix.size()) == std::string::npos;
    if (numbered && std::pair(name.size(), name) > std::pair(newest.size(), newest) &&
        std::filesystem::exists(entry.path() / "manifest.json")) {
      newest = name;
      manifest = entry.path() / "manifest.json";
    }
  }
  return manifest;
}

std::string FromBase64(std::string_view text) {
  constexpr std::string_view kDigits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string bytes;
  uint32_t bits = 0;
  int count = 0;
  for (const char digit : text.substr(0, text.find('='))) {
    bits = bits << 6 | static_cast<uint32_t>(kDigits.find(digit) & 63);
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<char>(bits >> count));
  }
  return bytes;
}

}  // namespace

std::optional<std::vector<std::string>> SavedStates(const std::string& folder) try {
  std::vector<std::string> states;
  const std::filesystem::path path = NewestManifest(folder);
  if (path.empty()) return states;
  const auto manifest = nlohmann::json::parse(std::ifstream(path));
  for (const nlohmann::json& state : manifest.at("worker_states")) {
    states.push_back(FromBase64(state.get<std::string>()));
  }
  return states;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace gradwire::train
