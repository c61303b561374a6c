#include "net/secret.h"

#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"

namespace gradwire::cli {
namespace {

// Finds the job's secret as any node would.
Result<std::string> DeriveReadOnly(const CLI::Option& secret_file, const CLI::Option& job_dir) {
  std::map<std::string, std::string> given = {{"role", "worker"}};
  if (!secret_file.empty()) given["secret_file"] = secret_file.as<std::string>();
  GW_ASSIGN(const Config config, job_dir.empty()
                                     ? Config::FromEnvironment(given)
                                     : Config::FromJobDir(job_dir.as<std::string>(), given));
  if (config.secret_file.empty() && config.insecure)
    return Fail(Code::kFailedPrecondition, "with `insecure` a job has no secret, and anyone reads");
  GW_ASSIGN(const auto path, net::GivenOrOwnSecretFile(config.secret_file));
  GW_ASSIGN(const auto secret, net::Secret::FromFile(*NewSystemDisk(), path));
  if (config.secret_file.empty())
    std::cerr << "derived from your own secret; for another job's, give --secret-file\n";
  return secret.ReadOnlyText();
}

}  // namespace

void AddSecretCommand(CLI::App& app, Action& chosen) {
  CLI::App* command = app.add_subcommand("secret", "Write a new job secret, or a read-only one");
  const CLI::Option* file =
      command->add_option("FILE", "A new file, readable by you alone. Default: standard output");
  CLI::Option* read_only =
      command->add_flag("--read-only")
          ->description(
              "Derive a secret that can attach to a job and read, and can do nothing else");
  const auto source = [&](const char* flag, const char* type, const char* help) {
    return command->add_option(flag)->description(help)->type_name(type)->needs(read_only);
  };
  const CLI::Option* secret_file =
      source("--secret-file", "FILE", "The job's secret. Default: GRADWIRE_SECRET_FILE");
  const CLI::Option* job_dir = source("--job-dir", "DIR", "Or the folder of `gradwire run`");
  OnCommand(command, chosen, [=]() -> Result<int> {
    const bool derives = read_only->as<bool>();
    GW_ASSIGN(const std::string text,
              derives ? DeriveReadOnly(*secret_file, *job_dir) : net::NewSecretText());
    if (file->empty() || file->as<std::string>() == "-") {
      if (std::cout << text << std::flush) return 0;
      return Fail(Code::kIoError, "cannot write the secret: ", ErrnoText());
    }
    const Status written = net::WriteSecret(file->as<std::string>(), text);
    if (written.ok()) return 0;
    if (!derives || written.code() != Code::kAlreadyExists) return written;
    return Fail(
        written.code(), file->as<std::string>(),
        " exists. FILE is the new, read-only secret; name the job's own with --secret-file");
  });
}

}  // namespace gradwire::cli
