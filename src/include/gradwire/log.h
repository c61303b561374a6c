#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace gradwire {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };

// One line of a node's log.
struct LogEvent {
  LogLevel level = LogLevel::kInfo;
  std::string node;
  std::string name;
  std::vector<std::pair<std::string, std::string>> fields;

  // `event=NAME node=NODE key=value ...`, with values quoted where they need it.
  std::string ToString() const;
};

// Receives a node's events, on any of its threads. It must not block or call the node.
using LogSink = std::function<void(const LogEvent&)>;

}  // namespace gradwire
