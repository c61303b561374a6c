#include "gradwire/topology.h"

#include <algorithm>
#include <cstdint>
#include <filesystem>

#include "base/address.h"
#include "base/limits.h"
#include "base/text.h"
#include "settings/values.h"

namespace gradwire {
namespace {

Status CheckLayout(Role role, const RoleLayout& layout) {
  const std::string_view name = ToString(role);
  const int64_t total = int64_t{layout.groups} * layout.group_size;
  const int least_size = role == Role::kServer && layout.groups == 1 ? 0 : 1;
  if (layout.groups < 1 || layout.group_size < least_size || layout.per_process < 1) {
    return Invalid(name, "_groups (", layout.groups, "), ", name, "s_per_group (",
                   layout.group_size, ") and ", name, "s_per_process (", layout.per_process,
                   ") must each be at least 1");
  }
  if (total > limits::kNodesPerRole) {
    return Invalid("the topology has ", total, " ", name, "s; the limit is ",
                   limits::kNodesPerRole);
  }
  if (total % layout.per_process != 0) {
    return Invalid(name, "s_per_process (", layout.per_process, ") must divide the number of ",
                   name, "s (", total, ")");
  }
  if (layout.group_size % layout.per_process != 0 && layout.per_process % layout.group_size != 0) {
    return Invalid("one of ", name, "s_per_process (", layout.per_process, ") and ", name,
                   "s_per_group (", layout.group_size,
                   ") must divide the other, so that a process holds whole groups or part of one");
  }
  return {};
}

Result<RoleLayout> LayoutOf(Role role, int total, int groups, int per_process) {
  if (groups < 1 || total % groups != 0) {
    return Invalid(ToString(role), "_groups (", groups, ") must divide ", ToString(role), "s (",
                   total, ")");
  }
  return RoleLayout{.groups = groups, .group_size = total / groups, .per_process = per_process};
}

}  // namespace

Result<Topology> Topology::Create(TopologySpec spec) {
  GW_RETURN_IF_ERROR(CheckLayout(Role::kWorker, spec.workers));
  GW_RETURN_IF_ERROR(CheckLayout(Role::kServer, spec.servers));
  if (spec.workers.groups % spec.servers.groups != 0) {
    return Invalid("worker_groups (", spec.workers.groups,
                   ") must be a multiple of server_groups (", spec.servers.groups, ")");
  }
  Topology topology(std::move(spec));
  const std::vector<std::string>& endpoints = topology.spec_.endpoints;
  for (const std::string& endpoint : endpoints) {
    GW_RETURN_IF_ERROR(Address::Parse(endpoint).status().WithContext("endpoints"));
  }
  if (!endpoints.empty() && std::ssize(endpoints) != topology.num_processes()) {
    return Invalid("endpoints lists ", endpoints.size(), " addresses, but the topology has ",
                   topology.num_processes(), " processes");
  }
  return topology;
}

Result<Topology> Topology::FromConfig(const Config& config) {
  GW_ASSIGN(const auto workers, LayoutOf(Role::kWorker, config.workers, config.worker_groups,
                                         config.workers_per_process));
  GW_ASSIGN(const auto servers, LayoutOf(Role::kServer, config.servers, config.server_groups,
                                         config.servers_per_process));
  return Create({.workers = workers,
                 .servers = servers,
                 .separate_servers = config.separate_servers,
                 .endpoints = SplitList(config.endpoints),
                 .workspace = config.workspace});
}

int Topology::num_processes(Role role) const {
  if (role == Role::kScheduler) return 0;
  return layout(role).groups * layout(role).group_size / layout(role).per_process;
}

int Topology::num_processes() const {
  return std::max(num_processes(Role::kWorker),
                  FirstProcess(Role::kServer) + num_processes(Role::kServer));
}

int Topology::FirstProcess(Role role) const {
  return role == Role::kServer && spec_.separate_servers ? num_processes(Role::kWorker) : 0;
}

bool Topology::Has(Role role, int process) const {
  return process >= FirstProcess(role) && process < FirstProcess(role) + num_processes(role);
}

Result<NodeId> Topology::NodeOf(const GroupMember& member) const {
  const RoleLayout& members = layout(member.role);
  if (member.role == Role::kScheduler || member.group < 0 || member.group >= members.groups ||
      member.index < 0 || member.index >= members.group_size) {
    return Fail(Code::kNotFound, "the topology has no ", ToString(member.role), " ", member.index,
                " in group ", member.group);
  }
  return NodeId{member.role, (member.group * members.group_size) + member.index};
}

Result<int> Topology::ProcessOf(const GroupMember& member) const {
  GW_ASSIGN(const auto node, NodeOf(member));
  return FirstProcess(member.role) + (node.rank / layout(member.role).per_process);
}

std::vector<GroupMember> Topology::MembersIn(int process) const {
  std::vector<GroupMember> members;
  for (const Role role : {Role::kWorker, Role::kServer}) {
    if (!Has(role, process)) continue;
    const RoleLayout& shape = layout(role);
    const int first = (process - FirstProcess(role)) * shape.per_process;
    for (int rank = first; rank < first + shape.per_process; ++rank) {
      members.push_back({role, rank / shape.group_size, rank % shape.group_size});
    }
  }
  return members;
}

std::vector<int> Topology::GroupsIn(int process, Role role) const {
  std::vector<int> groups;
  for (const GroupMember& member : MembersIn(process)) {
    if (member.role == role && (groups.empty() || groups.back() != member.group)) {
      groups.push_back(member.group);
    }
  }
  return groups;
}

Result<int> Topology::ServerGroupOf(int worker_group) const {
  if (worker_group < 0 || worker_group >= spec_.workers.groups) {
    return Fail(Code::kNotFound, "the topology has no worker group ", worker_group);
  }
  return worker_group / (spec_.workers.groups / spec_.servers.groups);
}

Result<std::string> Topology::Endpoint(int process) const {
  if (process < 0 || process >= std::ssize(spec_.endpoints)) {
    return Fail(Code::kNotFound, "the topology lists no endpoint for process ", process);
  }
  return spec_.endpoints[process];
}

std::string Topology::InWorkspace(const char* name) const {
  return workspace().empty() ? "" : (std::filesystem::path(workspace()) / name).string();
}

}  // namespace gradwire
