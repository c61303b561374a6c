// Reading JSON that people write by hand.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

// Parses an object. It accepts a byte-order mark, CRLF, trailing commas, and comments after `//` or
// `#` or inside `/* */`. It refuses a repeated key, and text that is too large or too deep.
Result<nlohmann::json> ParseJsonObject(std::string_view text);

// A string's contents, trimmed, or the JSON of anything else.
std::string JsonScalarText(const nlohmann::json& value);

}  // namespace gradwire
