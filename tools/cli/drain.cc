#include <CLI/CLI.hpp>
#include <iostream>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/setting_flags.h"
#include "gradwire/admin.h"

namespace gradwire::cli {

void AddDrainCommand(CLI::App& app, Action& chosen) {
  CLI::App* command =
      app.add_subcommand("drain", "Move every partition off a server, which then exits");
  const CLI::Option* name =
      command->add_option("NODE")->description("Such as server/2")->required();
  const auto resolve = AddJobFlags(command, Role::kWorker, {"scheduler", "secret_file"});
  OnCommand(command, chosen, [=]() -> Result<int> {
    const auto node = NodeId::Parse(name->as<std::string>());
    GW_RETURN_IF_ERROR(node);
    const auto config = resolve();
    GW_RETURN_IF_ERROR(config);
    const auto admin = Admin::Connect(*config);
    GW_RETURN_IF_ERROR(admin);
    GW_RETURN_IF_ERROR((*admin)->Drain(*node));
    std::cout << *node << " is drained\n";
    return 0;
  });
}

}  // namespace gradwire::cli
