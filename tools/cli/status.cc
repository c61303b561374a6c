#include <fmt/format.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/clock.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/setting_flags.h"
#include "cli/status_json.h"
#include "gradwire/admin.h"

namespace gradwire::cli {
namespace {

struct Sample {
  JobStatus status;
  Time time;
};

// Such as "12.3M".
std::string Abbreviate(double number) {
  std::string_view units = " kMGTPE";
  while (number >= 999.5 && units.size() > 1) {
    number /= 1000;
    units.remove_prefix(1);
  }
  if (units.front() == ' ' && number >= 10) return StrCat(std::llround(number));
  return fmt::format("{:.3g}{}", number, units.front() == ' ' ? "" : units.substr(0, 1));
}

// What a counter has gained in each second since the earlier sample.
std::string Rate(const NodeInfo& node, uint64_t Counters::* counter, const Sample& earlier,
                 Time now) {
  const auto before = std::ranges::find(earlier.status.nodes, node.id, &NodeInfo::id);
  if (before == earlier.status.nodes.end() || before->pid != node.pid ||
      before->counters.*counter > node.counters.*counter) {
    return "-";
  }
  const auto gain = static_cast<double>(node.counters.*counter - before->counters.*counter);
  return Abbreviate(gain / std::chrono::duration<double>(now - earlier.time).count());
}

std::string TablesText(const std::vector<TableCounters>& tables) {
  if (tables.empty()) return "";
  std::vector<Row> rows = {{"TABLE", "ROWS", "SIZE", "ADMISSIONS", "EVICTIONS"}};
  const auto shown = [](uint64_t count) { return Abbreviate(static_cast<double>(count)); };
  for (const TableCounters& table : tables) {
    rows.push_back({table.name, shown(table.rows), shown(table.bytes) + "B",
                    shown(table.admissions), shown(table.evictions)});
  }
  return "\n" + Columns(rows);
}

std::string StatusText(const Sample& sample, const std::optional<Sample>& earlier) {
  const JobStatus& status = sample.status;
  std::vector<Row> summary = {{"state:", StrCat(ToString(status.state))}};
  if (!status.failure.empty()) summary.push_back({"failure:", status.failure});
  if (!status.last_checkpoint.empty()) summary.push_back({"checkpoint:", status.last_checkpoint});

  const std::string per = earlier ? "/S" : "";
  std::vector<Row> rows = {{"NODE", "STATE", "HOST", "PID", "ADDRESS", "STEP", "STEP/S",
                            "PARTITIONS", "ROWS", "TABLES", "MEMORY", "REQUESTS" + per,
                            "BYTES IN" + per, "BYTES OUT" + per, "WAITING FOR"}};
  for (const NodeInfo& node : status.nodes) {
    const auto only = [&](Role role, const std::string& text) {
      return node.id.role == role ? text : "-";
    };
    const auto traffic = [&](uint64_t Counters::* counter) {
      return earlier ? Rate(node, counter, *earlier, sample.time)
                     : Abbreviate(static_cast<double>(node.counters.*counter));
    };
    rows.push_back(
        {node.id.ToString(), node.state, node.host, StrCat(node.pid), node.address,
         only(Role::kWorker, StrCat(node.counters.step)),
         only(Role::kWorker, earlier ? traffic(&Counters::step) : "-"),
         only(Role::kServer, StrCat(node.primaries, "+", node.backups)),
         only(Role::kServer, Abbreviate(static_cast<double>(node.counters.rows))),
         only(Role::kServer, Abbreviate(static_cast<double>(node.counters.table_bytes)) + "B"),
         Abbreviate(static_cast<double>(node.counters.resident_bytes)) + "B",
         traffic(node.id.role == Role::kWorker ? &Counters::requests_sent
                                               : &Counters::requests_received),
         traffic(&Counters::bytes_received), traffic(&Counters::bytes_sent), node.waiting_for});
  }
  return Columns(summary) + Columns(rows) + TablesText(status.tables);
}

std::string StatusJson(const JobStatus& status) {
  nlohmann::json json = StateJson(status);
  json["nodes"] = NodesJson(status);
  json["tables"] = TablesJson(status);
  return JsonLine(json);
}

Result<int> ShowStatus(const Config& config, bool as_json, bool watch) {
  const auto admin = Admin::Connect(config);
  GW_RETURN_IF_ERROR(admin);
  const bool redraw = watch && !as_json && ::isatty(STDOUT_FILENO) != 0;
  std::optional<Sample> earlier;
  while (true) {
    auto status = (*admin)->GetStatus();
    GW_RETURN_IF_ERROR(status);
    Sample sample{std::move(*status), SystemClock().Now()};
    std::cout << (redraw ? "\x1b[H\x1b[2J" : "")
              << (as_json ? StatusJson(sample.status) : StatusText(sample, earlier)) << std::flush;
    if (!watch || sample.status.state == ClusterState::kExit || !std::cout) return 0;
    earlier = std::move(sample);
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
}

}  // namespace

void AddStatusCommand(CLI::App& app, Action& chosen) {
  CLI::App* command = app.add_subcommand("status", "Show a running job's nodes and tables");
  const CLI::Option* json = command->add_flag("--json")->description("Print one JSON object");
  const CLI::Option* watch =
      command->add_flag("--watch")->description("Print again every two seconds, with rates");
  const auto resolve = AddJobFlags(command, Role::kWorker, {"scheduler", "secret_file"});
  OnCommand(command, chosen, [=]() -> Result<int> {
    const auto config = resolve();
    GW_RETURN_IF_ERROR(config);
    return ShowStatus(*config, !json->empty(), !watch->empty());
  });
}

}  // namespace gradwire::cli
