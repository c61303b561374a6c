// Making the files that hold secrets.
#pragma once

#include <string>

#include "gradwire/status.h"

namespace gradwire::net {

// A new secret, as one line of text.
Result<std::string> NewSecretText();

// Writes a new secret that only its owner can read. Refuses to replace a file.
Status WriteSecret(const std::string& path);

// The path of the secret that this user's jobs have on one host, unless they are given another.
// The first caller makes it.
Result<std::string> OwnSecretFile();

}  // namespace gradwire::net
