// What commands print.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace gradwire::cli {

// Writes "gradwire: text" to standard error in one piece, since other processes share it.
void Say(const std::string& text);

using Row = std::vector<std::string>;

// Lines of aligned columns. A cell with a control character is quoted, so a row stays one line.
std::string Columns(std::vector<Row> rows);

// One line of JSON, even if a string in it is not valid UTF-8.
std::string JsonLine(const nlohmann::json& json);

}  // namespace gradwire::cli
