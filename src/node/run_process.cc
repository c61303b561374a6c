#include "base/text.h"
#include "gradwire/local_cluster.h"
#include "gradwire/process.h"
#include "settings/placement.h"

namespace gradwire {

Status RunProcess(const Program& program) {
  const auto config = Config::FromEnvironment();
  GW_RETURN_IF_ERROR(config);
  if (!config->scheduler.empty()) {
    const auto nodes = NodesOfProcess(*config);
    GW_RETURN_IF_ERROR(nodes);
    return RunNodes(*nodes, program);
  }
  const auto cluster = LocalCluster::Start(*config, program.prepare);
  GW_RETURN_IF_ERROR(cluster);
  if (program.work) GW_RETURN_IF_ERROR((*cluster)->ForEachWorker(program.work));
  return (*cluster)->Finish();
}

}  // namespace gradwire
