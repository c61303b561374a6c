#include "base/text.h"
#include "gradwire/process.h"
#include "process/node_group.h"

namespace gradwire {

Status RunProcess(const Program& program) {
  GW_ASSIGN(const auto config, Config::FromEnvironment());
  GW_ASSIGN(const auto group, internal::NodeGroup::OfProcess(config, program.prepare));
  return group->Run([&](Node& node) {
    return node.role() == Role::kWorker && program.work ? program.work(node) : Status();
  });
}

}  // namespace gradwire
