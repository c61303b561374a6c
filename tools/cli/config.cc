#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "settings/setting.h"

namespace gradwire::cli {
namespace {

Result<int> PrintSettings(const Overrides& overrides, bool as_json) {
  const auto settings = ResolveSettings(overrides, ProcessEnvironment());
  GW_RETURN_IF_ERROR(settings);
  for (const std::string& note : settings->notes) Say("note: " + note);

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
