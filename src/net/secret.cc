#include "net/secret.h"

#include <sodium.h>

#include <algorithm>
#include <random>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::net {
namespace {

constexpr size_t kShortestSecret = 16;

const uint8_t* Unsigned(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

}  // namespace

Result<Secret> Secret::FromFile(Disk& disk, const std::string& path) {
  GW_ASSIGN(const auto contents,
            WithContext(ReadFile(disk, path, 64 * limits::kKiB), "secret_file"));
  std::string_view text = contents;
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (text.size() < kShortestSecret) {
    return Fail(Code::kInvalidArgument, "the secret in ", path, " has ", text.size(),
                " bytes and needs at least ", kShortestSecret, "; `gradwire secret` writes one");
  }
  if (sodium_init() < 0) return Status(Code::kInternal, "libsodium cannot start");
  return Secret(text);
}

Secret::Secret(std::string_view text) {
  crypto_generichash(master_.data(), master_.size(), Unsigned(text), text.size(), nullptr, 0);
  listener_ = DerivePair("curve listener");
  caller_ = DerivePair("curve caller");
}

std::string Secret::Token(std::string_view audience) const {
  const Key token = Derive(StrCat("token ", audience));
  return {token.begin(), token.end()};
}

Secret::Key Secret::Derive(std::string_view purpose) const {
  Key key{};
  crypto_generichash(key.data(), key.size(), Unsigned(purpose), purpose.size(), master_.data(),
                     master_.size());
  return key;
}

Secret::KeyPair Secret::DerivePair(std::string_view purpose) const {
  KeyPair pair{};
  crypto_box_seed_keypair(pair.public_key.data(), pair.secret_key.data(), Derive(purpose).data());
  return pair;
}

bool SecretsEqual(std::string_view a, std::string_view b) {
  return a.size() == b.size() && sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

uint64_t RandomId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

}  // namespace gradwire::net
