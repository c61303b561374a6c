#include "sim/job.h"

namespace gradwire::sim {
namespace {

Config WithRole(Config config, Role role, std::optional<int> rank) {
  config.role = role;
  config.rank = rank;
  return config;
}

}  // namespace

Status Job::StartScheduler() {
  scheduler.reset();
  const Config own = WithRole(config, Role::kScheduler, {});
  auto state = scheduler::Journal::Load(simulation.disk, own, 1);
  GW_RETURN_IF_ERROR(state);
  scheduler = std::make_unique<SchedulerProcess>(simulation, network, own, std::move(*state));
  return {};
}

void Job::StartServer(int rank) {
  servers.erase(rank);
  servers[rank] = std::make_unique<ServerProcess>(
      simulation, network, WithRole(config, Role::kServer, rank), StrCat("s", rank));
}

WorkerProcess& Job::StartWorker(int rank) {
  workers.erase(rank);
  return *(workers[rank] = std::make_unique<WorkerProcess>(simulation, network,
                                                           WithRole(config, Role::kWorker, rank)));
}

const cluster::View& Job::view() const {
  static const cluster::View none;
  return scheduler != nullptr ? scheduler->membership().view : none;
}

ps::Replica* Job::Find(const fb::Copy& copy, uint32_t partition) const {
  const auto server = servers.find(copy.server());
  return server != servers.end() ? server->second->Find(copy, partition) : nullptr;
}

}  // namespace gradwire::sim
