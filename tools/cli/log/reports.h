// What each `gradwire log` command prints.
#pragma once

#include <cstdint>
#include <ostream>
#include <string>
#include <vector>

#include "cli/log/log_folder.h"

namespace gradwire::logs {

// What is empty lets everything pass.
struct MergeOptions {
  std::vector<std::string> nodes;  // Names or roles.
  std::vector<std::string> events;
  LogLevel level = LogLevel::kDebug;
  std::string since;
  std::string until;
  bool follow = false;
};

Status PrintWhy(const LogFolder& folder, bool as_json, std::ostream& out);
Status PrintMerged(LogFolder& folder, const MergeOptions& options, std::ostream& out);
Status PrintRequest(const LogFolder& folder, const std::string& id, std::ostream& out);
Status PrintTrace(const LogFolder& folder, std::ostream& out);
Status PrintStats(const LogFolder& folder, bool as_json, std::ostream& out);

}  // namespace gradwire::logs
