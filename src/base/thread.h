#pragma once

#include <functional>
#include <system_error>

#include "gradwire/status.h"

namespace gradwire {

// Starts a thread that nobody joins, for work that may block for ever. It has every signal blocked,
// SIGPIPE included. `work` must own all that it uses.
Status StartDetached(std::function<void()> work);

// The error for a std::thread whose constructor has thrown.
Status ThreadRefused(const std::system_error& error);

}  // namespace gradwire
