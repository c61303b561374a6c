#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "net/secret.h"
#include "settings/setting.h"

namespace gradwire::cli {
namespace {

// Only a name look-up could tell for sure whether a node may listen, so that is just a note.
Status CheckSecret(const Config& config) {
  if (!config.secret_file.empty()) {
    return net::Secret::FromFile(*NewSystemDisk(), config.secret_file).status();
  }
  const std::string& address = config.scheduler;
  if (!config.insecure && !address.empty() && !address.starts_with("127.") &&
      !address.starts_with("[::1]:") && !address.starts_with("localhost:")) {
    Say("note: unless " + address +
        " is on loopback, the job needs GRADWIRE_SECRET_FILE or GRADWIRE_INSECURE=1");
  }
  return {};
}

Result<int> PrintSettings(const Overrides& overrides, bool as_json) {
  const auto settings = ResolveSettings(overrides, ProcessEnvironment());
  GW_RETURN_IF_ERROR(settings);
  for (const std::string& note : settings->notes) Say("note: " + note);
  GW_RETURN_IF_ERROR(CheckSecret(*settings));

  std::vector<Row> rows = {{"SETTING", "VALUE", "FROM"}};
  nlohmann::json json;
  for (const Setting* setting : AllSettings()) {
    const std::string name(setting->name);
    const std::string value = setting->Print(*settings);
    const std::string source = settings->Given(name) ? settings->sources.at(name) : "default";
    rows.push_back({name, value.empty() ? "-" : value, source});
    json[name] = {{"value", value}, {"source", source}};
  }
  std::cout << (as_json ? JsonLine(json) : Columns(rows));
  return 0;
}

}  // namespace

void AddConfigCommand(CLI::App& app, Action& chosen) {
  CLI::App* command =
      app.add_subcommand("config", "Check the settings and show where each came from");
  const CLI::Option* json = command->add_flag("--json")->description("Print one JSON object");
  const CLI::Option* reference =
      command->add_flag("--reference")->description("Describe every setting instead");
  const auto overrides = AddSettingFlags(command, {});
  OnCommand(command, chosen, [=]() -> Result<int> {
    if (reference->empty()) return PrintSettings(*overrides, !json->empty());
    std::cout << SettingsReference();
    return 0;
  });
}

}  // namespace gradwire::cli
