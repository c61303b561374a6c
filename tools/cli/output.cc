#include "cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <map>
#include <nlohmann/json.hpp>

#include "base/standard_error.h"
#include "base/text.h"

namespace gradwire::cli {

void Say(const std::string& text) {
  // A forked keeper cannot use its parent's.
  static auto* const streams = new std::map<pid_t, StandardError>;
  (*streams)[::getpid()].Write("gradwire: " + text + "\n");
}

std::string Columns(std::vector<Row> rows) {
  std::vector<size_t> widths;
  for (Row& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) {
      if (std::ranges::any_of(row[i], [](unsigned char c) { return std::iscntrl(c) != 0; })) {
        row[i] = Quote(row[i]);
      }
      widths[i] = std::max(widths[i], row[i].size());
    }
  }
  std::string text;
  for (const Row& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      line += row[i] + std::string(widths[i] + 2 - row[i].size(), ' ');
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + "\n";
  }
  return text;
}

std::string JsonLine(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n";
}

}  // namespace gradwire::cli
