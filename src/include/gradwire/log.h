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

// Receives a node's events, on any of its threads. It must not block or call the node. The
// event is borrowed for the call, and an exception is logged and otherwise ignored.
using LogSink = std::function<void(const LogEvent&)>;

// Installs a handler for SIGUSR1, after which that signal makes every node of this process write
// its recent messages to its log.
void DumpRecentMessagesOnSigusr1();

}  // namespace gradwire
