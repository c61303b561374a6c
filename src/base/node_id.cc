#include "gradwire/node_id.h"

#include "base/text.h"

namespace gradwire {

std::string_view ToString(Role role) {
  if (role == Role::kScheduler) return "scheduler";
  return role == Role::kServer ? "server" : "worker";
}

std::string NodeId::ToString() const {
  std::string name(gradwire::ToString(role));
  return role == Role::kScheduler ? name : name + "/" + std::to_string(rank);
}

Result<NodeId> NodeId::Parse(std::string_view name) {
  if (name == "scheduler") return NodeId{};
  for (const Role role : {Role::kServer, Role::kWorker}) {
    const std::string prefix = StrCat(gradwire::ToString(role), "/");
    if (!name.starts_with(prefix)) continue;
    const int rank = ParseDecimal<int>(name.substr(prefix.size())).value_or(-1);
    if (rank >= 0) return NodeId{role, rank};
  }
  return Fail(Code::kInvalidArgument, Quote(name),
              " is not a node's name; write scheduler, server/N or worker/N");
}

}  // namespace gradwire
