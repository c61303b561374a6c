#include "net/secret.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <optional>
#include <random>

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/text.h"

namespace gradwire::net {
namespace {

constexpr size_t kShortestSecret = 16;
// A read-only secret is this, and then the hex of its master key and of the listeners' public key.
constexpr std::string_view kReadOnlyPrefix = "gradwire-read-only-1:";

const uint8_t* Unsigned(std::string_view text) {
  return reinterpret_cast<const uint8_t*>(text.data());
}

std::string HexOf(const Secret::Key& key) {
  std::array<char, (2 * sizeof(Secret::Key)) + 1> hex{};
  return ::sodium_bin2hex(hex.data(), hex.size(), key.data(), key.size());
}

std::optional<Secret::Key> KeyIn(std::string_view hex) {
  Secret::Key key{};
  const bool read =
      hex.size() == 2 * key.size() && ::sodium_hex2bin(key.data(), key.size(), hex.data(),
                                                       hex.size(), nullptr, nullptr, nullptr) == 0;
  return read ? std::optional(key) : std::nullopt;
}

// Returns whether this user owns `path`, and it has none of the `forbidden` permission bits.
bool IsOwn(const std::string& path, mode_t forbidden) {
  struct stat found{};
  return ::stat(path.c_str(), &found) == 0 && found.st_uid == ::geteuid() &&
         (found.st_mode & forbidden) == 0;
}

Result<std::string> OwnSecretIn(const std::filesystem::path& folder) {
  std::error_code ignored;
  std::filesystem::create_directories(folder.parent_path(), ignored);
  ::mkdir(folder.c_str(), 0700);
  std::string path = folder / "secret";
  if (!IsOwn(folder, S_IWGRP | S_IWOTH)) {
    return Fail(Code::kIoError, folder.string(), " cannot be made, or is not yours alone");
  }
  if (!std::filesystem::exists(path, ignored)) {
    // If nodes start together, only one link succeeds, and no node reads half a file.
    const std::string draft = StrCat(path, ".", RandomId());
    GW_RETURN_IF_ERROR(WriteSecret(draft));
    std::filesystem::create_hard_link(draft, path, ignored);
    ::unlink(draft.c_str());
  }
  if (IsOwn(path, S_IRWXG | S_IRWXO)) return path;
  return Fail(Code::kIoError, path, " cannot be made, or is not yours alone");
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
  if (!text.starts_with(kReadOnlyPrefix)) return Secret(text);
  text.remove_prefix(kReadOnlyPrefix.size());
  const auto master = KeyIn(text.substr(0, text.size() / 2));
  const auto listener = KeyIn(text.substr(text.size() / 2));
  if (master && listener) return Secret(*master, *listener);
  return Fail(Code::kInvalidArgument, "the read-only secret in ", path,
              " has been cut or changed; `gradwire secret --read-only` writes it again");
}

Secret::Secret(const Key& master, const Key& listener_public_key)
    : read_only_(true), master_(master), listener_{.public_key = listener_public_key} {
  caller_ = DerivePair("curve caller");
}

Secret Secret::ReadOnly() const {
  return read_only_ ? *this : Secret(Derive("reader"), listener_.public_key);
}

std::string Secret::ReadOnlyText() const {
  return StrCat(kReadOnlyPrefix, HexOf(ReadOnly().master_), HexOf(listener_.public_key), "\n");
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

std::string RandomBytes(size_t count) {
  std::string bytes(count, 0);
  std::ignore = ::sodium_init();
  ::randombytes_buf(bytes.data(), count);
  return bytes;
}

uint64_t RandomId() {
  std::random_device source;
  return std::uniform_int_distribution<uint64_t>(1)(source);
}

Result<std::string> NewSecretText() {
  if (::sodium_init() < 0) return Fail(Code::kInternal, "libsodium cannot start");
  Secret::Key bytes{};
  ::randombytes_buf(bytes.data(), bytes.size());
  return HexOf(bytes) + "\n";
}

Status WriteSecret(const std::string& path) {
  GW_ASSIGN(const std::string text, NewSecretText());
  return WriteSecret(path, text);
}

Status WriteSecret(const std::string& path, const std::string& text) {
  const Descriptor fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd.valid() && errno == EEXIST) {
    return Fail(Code::kAlreadyExists, path, " exists, and a job may be using it; remove it first");
  }
  if (!fd.valid()) return Fail(Code::kIoError, "cannot create ", path, ": ", ErrnoText());
  if (::write(fd.get(), text.data(), text.size()) == std::ssize(text) && ::fsync(fd.get()) == 0) {
    return {};
  }
  Status failure = Fail(Code::kIoError, "cannot write ", path, ": ", ErrnoText());
  ::unlink(path.c_str());
  return failure;
}

Result<std::string> GivenOrOwnSecretFile(const std::string& given) {
  if (!given.empty()) return given;
  // A container or sudo may give a home that is missing, read-only or another user's.
  if (const char* home = std::getenv("HOME"); home != nullptr && IsOwn(home, 0)) {
    auto path = OwnSecretIn(StrCat(home, "/.local/state/gradwire"));
    if (path.ok()) return path;
  }
  auto path = OwnSecretIn(StrCat("/tmp/gradwire-", ::geteuid()));
  if (path.ok()) return path;
  return Fail(Code::kIoError, "found no place for a secret of your own: ", path.status().message(),
              "; set GRADWIRE_SECRET_FILE to a file from `gradwire secret`");
}

}  // namespace gradwire::net
