#include "settings/placement.h"

#include "base/address.h"
#include "base/limits.h"
#include "base/text.h"
#include "gradwire/topology.h"

namespace gradwire {

Result<std::vector<Config>> NodesOfProcess(const Config& config) {
  if (!config.process || config.role == Role::kScheduler) return std::vector{config};
  GW_RETURN_IF_ERROR(config.Validate());
  const Topology topology = Topology::FromConfig(config).value();

  std::vector<Config> nodes;
  Config node = config;
  node.process.reset();
  if (const auto endpoint = topology.Endpoint(*config.process); endpoint.ok()) {
    const Address address = Address::Parse(*endpoint).value();
    node.advertise_host = address.host;
    node.port = address.port;
  }
  for (const GroupMember& member : topology.MembersIn(*config.process)) {
    node.role = member.role;
    node.rank = topology.NodeOf(member)->rank;
    nodes.push_back(node);

    node.hosts_scheduler = false;
    node.node_id.clear();
    const int lanes = config.lanes > 0 ? config.lanes : limits::kLanes;
    if (node.port != 0) node.port += member.role == Role::kServer ? 1 + lanes : 1;
  }
  return nodes;
}

Status CheckMayRunAlone(const Config& config) {
  if (config.role == Role::kWorker && config.rank.value_or(0) == 0) return {};
  return Fail(Code::kInvalidArgument, "the settings make this process ",
              NodeId{config.role, config.rank.value_or(0)},
              " of a job, but nothing says where its scheduler is; set GRADWIRE_SCHEDULER");
}

Config SchedulerOf(Config member) {
  member.role = Role::kScheduler;
  member.rank.reset();
  member.process.reset();
  member.node_id.clear();
  member.hosts_scheduler = false;
  member.port = 0;
  return member;
}

}  // namespace gradwire
