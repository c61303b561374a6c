#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "net/secret.h"

namespace gradwire::cli {

void AddSecretCommand(CLI::App& app, Action& chosen) {
  CLI::App* command = app.add_subcommand("secret", "Write a new job secret");
  const CLI::Option* file =
      command->add_option("FILE", "A new file, readable by you alone. Default: standard output");
  OnCommand(command, chosen, [file]() -> Result<int> {
    if (!file->empty() && file->as<std::string>() != "-") {
      GW_RETURN_IF_ERROR(net::WriteSecret(file->as<std::string>()));
      return 0;
    }
    const auto secret = net::NewSecretText();
    GW_RETURN_IF_ERROR(secret);
    if (std::cout << *secret << std::flush) return 0;
    return Fail(Code::kIoError, "cannot write the secret: ", ErrnoText());
  });
}

}  // namespace gradwire::cli
