#include "cli/status_json.h"

#include <nlohmann/json.hpp>

namespace gradwire::cli {

nlohmann::json StateJson(const JobStatus& status) {
  return {{"state", ToString(status.state)},
          {"failure", status.failure},
          {"last_checkpoint", status.last_checkpoint}};
}

nlohmann::json NodesJson(const JobStatus& status) {
  nlohmann::json nodes = nlohmann::json::array();
  for (const NodeInfo& node : status.nodes) {
    nlohmann::json counters;
    for (const auto& counter : kCounters) {
      counters[std::string(counter.key)] = node.counters.*counter.member;
    }
    nodes.push_back({{"name", node.id.ToString()},
                     {"host", node.host},
                     {"address", node.address},
                     {"pid", node.pid},
                     {"alive", node.alive},
                     {"state", node.state},
                     {"primaries", node.primaries},
                     {"backups", node.backups},
                     {"waiting_for", node.waiting_for},
                     {"counters", counters}});
  }
  return nodes;
}

nlohmann::json TablesJson(const JobStatus& status) {
  nlohmann::json tables = nlohmann::json::array();
  for (const TableCounters& table : status.tables) {
    nlohmann::json& own = tables.emplace_back(nlohmann::json{{"name", table.name}});
    for (const auto& counter : kTableCounters)
      own[std::string(counter.key)] = table.*counter.member;
  }
  return tables;
}

}  // namespace gradwire::cli
