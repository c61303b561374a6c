#pragma once

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>

#include "settings/settings.h"

namespace gradwire {

// Throws, and so fails the test, if the settings are refused.
inline Settings Resolved(const Environment& environment, const Overrides& overrides = {}) {
  return ResolveSettings(overrides, environment).value();
}

// The error that refuses the settings, or "" if they are accepted.
inline std::string Refusal(const Environment& environment, const Overrides& overrides = {}) {
  return std::string(ResolveSettings(overrides, environment).status().message());
}

// A settings file that exists for as long as this object does.
class SavedFile {
 public:
  explicit SavedFile(std::string_view text)
      : path_(testing::TempDir() + "réglages du " + std::to_string(::getpid()) + ".json") {
    std::ofstream(path_, std::ios::binary) << text;
  }
  SavedFile(const SavedFile&) = delete;
  SavedFile& operator=(const SavedFile&) = delete;
  ~SavedFile() { ::unlink(path_.c_str()); }

  const std::string& path() const { return path_; }
  Environment environment() const { return {{"GRADWIRE_CONFIG", path_}}; }

 private:
  std::string path_;
};

}  // namespace gradwire
