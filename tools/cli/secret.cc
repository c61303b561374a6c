#include "cli/secret.h"

#include <fcntl.h>
#include <sodium.h>

#include <CLI/CLI.hpp>
#include <array>
#include <cerrno>
#include <iostream>

#include "base/descriptor.h"
#include "base/text.h"
#include "cli/commands.h"

namespace gradwire::cli {
namespace {

Result<std::string> NewSecret() {
  if (::sodium_init() < 0) return Fail(Code::kInternal, "libsodium cannot start");
  constexpr size_t kBytes = 32;
  std::array<unsigned char, kBytes> bytes{};
  std::array<char, (2 * kBytes) + 1> hex{};
  ::randombytes_buf(bytes.data(), bytes.size());
  return std::string(::sodium_bin2hex(hex.data(), hex.size(), bytes.data(), bytes.size())) + "\n";
}

}  // namespace

Status WriteSecret(const std::string& path) {
  const auto secret = NewSecret();
  GW_RETURN_IF_ERROR(secret);
  const Descriptor fd(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!fd.valid() && errno == EEXIST) {
    return Fail(Code::kAlreadyExists, path, " exists, and a job may be using it; remove it first");
  }
  if (!fd.valid()) return Fail(Code::kIoError, "cannot create ", path, ": ", ErrnoText());
  if (::write(fd.get(), secret->data(), secret->size()) == std::ssize(*secret) &&
      ::fsync(fd.get()) == 0) {
    return {};
  }
  Status failure = Fail(Code::kIoError, "cannot write ", path, ": ", ErrnoText());
  ::unlink(path.c_str());
  return failure;
}

void AddSecretCommand(CLI::App& app, Action& chosen) {
  CLI::App* command = app.add_subcommand("secret", "Write a new job secret");
  const CLI::Option* file =
      command->add_option("FILE", "A new file, readable by you alone. Default: standard output");
  OnCommand(command, chosen, [file]() -> Result<int> {
    if (!file->empty() && file->as<std::string>() != "-") {
      GW_RETURN_IF_ERROR(WriteSecret(file->as<std::string>()));
      return 0;
    }
    const auto secret = NewSecret();
    GW_RETURN_IF_ERROR(secret);
    if (std::cout << *secret << std::flush) return 0;
    return Fail(Code::kIoError, "cannot write the secret: ", ErrnoText());
  });
}

}  // namespace gradwire::cli
