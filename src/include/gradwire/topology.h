#pragma once

#include <string>
#include <utility>
#include <vector>

#include "gradwire/config.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"

namespace gradwire {

// The members of one role: `groups` groups of `group_size`, with `per_process` in each process.
struct RoleLayout {
  int groups = 1;
  int group_size = 1;  // May be 0 for servers, in a job that only sends messages.
  int per_process = 1;
};

struct TopologySpec {
  RoleLayout workers;
  RoleLayout servers;
  // Servers have processes of their own, after the workers'. Otherwise both count from process 0.
  bool separate_servers = true;
  std::vector<std::string> endpoints;  // host:port of each process, or none.
  std::string workspace;
};

// A worker or a server, by its place in its group.
struct GroupMember {
  Role role = Role::kWorker;
  int group = 0;
  int index = 0;
  friend bool operator==(const GroupMember&, const GroupMember&) = default;
};

// Which process runs each worker and server. Group g of a role holds the ranks from g * group_size.
// A Topology never changes, so any thread may use it. A member or process that the topology does
// not have gives kNotFound, false or an empty list.
class Topology {
 public:
  // Refuses, with the reason, counts that do not divide.
  static Result<Topology> Create(TopologySpec spec);
  static Result<Topology> FromConfig(const Config& config);

  const TopologySpec& spec() const { return spec_; }
  int num_workers() const { return spec_.workers.groups * spec_.workers.group_size; }
  int num_servers() const { return spec_.servers.groups * spec_.servers.group_size; }
  int num_processes() const;
  // How many processes have members of `role`.
  int num_processes(Role role) const;

  bool HasWorkers(int process) const { return Has(Role::kWorker, process); }
  bool HasServers(int process) const { return Has(Role::kServer, process); }
  Result<int> ProcessOf(const GroupMember& member) const;
  Result<NodeId> NodeOf(const GroupMember& member) const;
  // Workers, then servers, by rank.
  std::vector<GroupMember> MembersIn(int process) const;
  // The groups of `role` that have a member in the process, in order.
  std::vector<int> GroupsIn(int process, Role role) const;
  // The server group that holds the model of a worker group.
  Result<int> ServerGroupOf(int worker_group) const;
  Result<std::string> Endpoint(int process) const;

  // These are empty if there is no workspace.
  const std::string& workspace() const { return spec_.workspace; }
  std::string checkpoint_folder() const { return InWorkspace("checkpoint"); }
  std::string visualization_folder() const { return InWorkspace("visualization"); }

 private:
  explicit Topology(TopologySpec spec) : spec_(std::move(spec)) {}
  const RoleLayout& layout(Role role) const {
    return role == Role::kWorker ? spec_.workers : spec_.servers;
  }
  int FirstProcess(Role role) const;
  bool Has(Role role, int process) const;
  std::string InWorkspace(const char* name) const;

  TopologySpec spec_;
};

}  // namespace gradwire
