// Makes the files that hold secrets.
#pragma once

#include <string>

#include "gradwire/status.h"

namespace gradwire::net {

// Returns a new secret as one line of text.
Result<std::string> NewSecretText();

// Writes a new secret that only its owner can read. Refuses to replace a file.
Status WriteSecret(const std::string& path);

// Returns the path of the secret that this user's jobs on this host share unless they are given
// another. The first caller creates the file.
Result<std::string> OwnSecretFile();

}  // namespace gradwire::net
