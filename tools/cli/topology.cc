#include "gradwire/topology.h"

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"

namespace gradwire::cli {
namespace {

Result<int> PrintPlacement(const Overrides& overrides, bool as_json) {
  // The file alone decides, so that it reads the same inside a job as outside.
  const auto settings = ResolveSettings(overrides, {});
  GW_RETURN_IF_ERROR(settings);
  const Topology topology = Topology::FromConfig(*settings).value();

  std::vector<Row> rows = {{"PROCESS", "NODE", "GROUP", "INDEX", "SERVER GROUP", "ENDPOINT"}};
  nlohmann::json processes;
  for (int process = 0; process < topology.num_processes(); ++process) {
    const auto listed = topology.Endpoint(process);
    const std::string endpoint = listed.ok() ? *listed : "";
    nlohmann::json members;
    for (const GroupMember& member : topology.MembersIn(process)) {
      const std::string name = topology.NodeOf(member)->ToString();
      const bool worker = member.role == Role::kWorker;
      const int server_group = worker ? *topology.ServerGroupOf(member.group) : member.group;
      rows.push_back({StrCat(process), name, StrCat(member.group), StrCat(member.index),
                      StrCat(server_group), endpoint.empty() ? "-" : endpoint});
      members.push_back({{"name", name},
                         {"group", member.group},
                         {"index", member.index},
                         {"server_group", server_group}});
    }
    processes.push_back({{"process", process}, {"endpoint", endpoint}, {"members", members}});
  }
  std::cout << (as_json ? JsonLine({{"processes", processes}}) : Columns(rows));
  return 0;
}

}  // namespace

void AddTopologyCommand(CLI::App& app, Action& chosen) {
  CLI::App* command = app.add_subcommand("topology", "Show which process runs each node");
  const CLI::Option* file = command->add_option("FILE", "A JSON file of settings");
  const CLI::Option* json = command->add_flag("--json")->description("Print one JSON object");
  const auto overrides = AddSettingFlags(command, {});
  OnCommand(command, chosen, [=] {
    if (!file->empty()) (*overrides)["config"] = file->as<std::string>();
    return PrintPlacement(*overrides, !json->empty());
  });
}

}  // namespace gradwire::cli
