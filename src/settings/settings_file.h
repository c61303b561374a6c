#pragma once

#include <string>

#include "settings/settings.h"

namespace gradwire {

// Offers every value of the JSON file at `path`, which may be a pipe.
Status OfferFile(const std::string& path, Settings& settings);

}  // namespace gradwire
