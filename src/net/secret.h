// A job's secret: the file that holds it, and the keys that follow from it.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/disk.h"
#include "gradwire/status.h"

namespace gradwire::net {

// The keys that follow from a job's secret. A read-only secret has only some of them: those of a
// reader, and the listeners' public key. The others cannot be worked out from it.
class Secret {
 public:
  using Key = std::array<uint8_t, 32>;
  struct KeyPair {
    Key public_key;
    Key secret_key;
  };

  // White space around the text, and a byte order mark, are not part of it.
  static Result<Secret> FromFile(Disk& disk, const std::string& path);
  explicit Secret(std::string_view text);

  bool read_only() const { return read_only_; }
  Secret ReadOnly() const;
  // The line of a file that FromFile reads as ReadOnly().
  std::string ReadOnlyText() const;

  const KeyPair& listener() const { return listener_; }
  const KeyPair& caller() const { return caller_; }
  // Returns the password for a connection without encryption. It opens only the incarnation that it
  // was made for, so whoever takes over a dead node's port learns nothing of use.
  std::string Token(std::string_view audience) const;

 private:
  Secret(const Key& master, const Key& listener_public_key);  // Makes a read-only secret.

  Key Derive(std::string_view purpose) const;
  KeyPair DerivePair(std::string_view purpose) const;

  bool read_only_ = false;
  Key master_{};
  KeyPair listener_{};
  KeyPair caller_{};
};

// Returns a new secret as one line of text.
Result<std::string> NewSecretText();

// Writes a file that only its owner can read, with a new secret or with `text`. Refuses to replace
// a file.
Status WriteSecret(const std::string& path);
Status WriteSecret(const std::string& path, const std::string& text);

// Returns `given` or, if that is empty, the path of the secret that this user's jobs on this host
// share. The first caller creates that file.
Result<std::string> GivenOrOwnSecretFile(const std::string& given);

// Compares in a time that does not depend on where the two strings differ.
bool SecretsEqual(std::string_view a, std::string_view b);

// Returns a number from the system's random generator, and never 0.
uint64_t RandomId();
std::string RandomBytes(size_t count);

}  // namespace gradwire::net
