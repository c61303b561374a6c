// Reading JSON from files that may be damaged.
#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire::checkpoint {

using Json = nlohmann::json;

// The version of the manifest and of the files that it names. Older versions stay readable.
inline constexpr uint64_t kFormatVersion = 5;

// Gives kDataLoss for invalid JSON, and for nesting deeper than limits::kCheckpointJsonDepth.
Result<Json> ParseJson(std::string_view text);

// Like Json's own accessors, this throws a Json::exception if the type is wrong. get<uint64_t>()
// would instead cast a negative number or a fraction.
inline uint64_t CountIn(const Json& json) { return json.get_ref<const Json::number_unsigned_t&>(); }

// A kDataLoss error that names the file.
Status Damaged(std::string_view path, std::string_view cause);

}  // namespace gradwire::checkpoint
