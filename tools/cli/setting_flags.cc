#include "cli/setting_flags.h"

#include <CLI/CLI.hpp>
#include <algorithm>

#include "base/text.h"
#include "settings/setting.h"

namespace gradwire::cli {
namespace {

// Turns a mistyped flag into a suggestion.
std::string ExplainUsage(const CLI::App* app, const CLI::Error& error) {
  std::string text = std::string("gradwire: ") + error.what() + "\n";
  for (const CLI::App* command : app->get_subcommands()) {
    if (command->get_option_no_throw("--config") == nullptr) continue;
    const bool takes_command = command->get_name() == "run" || command->get_name() == "exec";
    for (const std::string& word : command->remaining()) {
      if (const std::string value = AsciiLower(word); value == "true" || value == "false") {
        text += StrCat("A switch takes its value after =, as in --encrypt=", value, ".\n");
        if (!takes_command) return text;
      }
      if (takes_command && !word.starts_with('-')) return text + "Put the command after --.\n";
      if (!word.starts_with("--") || word.size() == 2) continue;
      const std::string name = word.substr(2, word.find('=') - 2);
      return text + "Did you mean " + NearestSetting(name).Flag() + "?\n";
    }
  }
  return text + "Run with --help for more.\n";
}

}  // namespace

std::shared_ptr<Overrides> AddSettingFlags(CLI::App* command,
                                           std::initializer_list<std::string_view> shown) {
  auto overrides = std::make_shared<Overrides>();
  const auto add = [&](std::string_view name, const std::string& flag, std::string_view help) {
    const auto store = [overrides, name](const std::string& value) {
      (*overrides)[std::string(name)] = value;
    };
    return command->add_option_function<std::string>(flag, store, std::string(help))
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeLast);
  };
  add("config", "--config", "A JSON file of settings")->type_name("FILE");
  for (const Setting* setting : AllSettings()) {
    CLI::Option* option = add(setting->name, setting->Flag(), setting->help)->type_name("VALUE");
    if (setting->IsSwitch()) option->expected(0);  // --encrypt, or --encrypt=false.
    if (std::ranges::find(shown, setting->name) == shown.end()) option->group("");
  }
  command->footer("Every setting is also a flag; `gradwire config --reference` lists them.");
  command->get_parent()->failure_message(ExplainUsage);
  return overrides;
}

std::function<Result<Config>()> AddJobFlags(CLI::App* command, Role role,
                                            std::initializer_list<std::string_view> shown) {
  const CLI::Option* folder = command->add_option("--job-dir")
                                  ->description("The folder of a job under `gradwire run`")
                                  ->type_name("DIR");
  const auto flags = AddSettingFlags(command, shown);
  return [=]() -> Result<Config> {
    Overrides overrides = *flags;
    overrides["role"] = ToString(role);
    auto config = folder->empty() ? Config::FromEnvironment(overrides)
                                  : Config::FromJobDir(folder->as<std::string>(), overrides);
    if (!config.ok() || !config->scheduler.empty()) return config;
    return Fail(Code::kInvalidArgument,
                "nothing says where the scheduler is; give --scheduler "
                "HOST:PORT, GRADWIRE_SCHEDULER or --job-dir DIR");
  };
}

}  // namespace gradwire::cli
