#include "base/text.h"
#include "gradwire/process.h"
#include "node/node_group.h"

namespace gradwire {

Status RunProcess(const Program& program) {
  const auto config = Config::FromEnvironment();
  GW_RETURN_IF_ERROR(config);
  const auto group = internal::NodeGroup::OfProcess(*config, program.prepare);
  GW_RETURN_IF_ERROR(group);
  return (*group)->Run([&](Node& node) {
    return node.role() == Role::kWorker && program.work ? program.work(node) : Status();
  });
}

}  // namespace gradwire
