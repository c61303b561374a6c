// Gradwire on loopback, with default settings apart from what the trial's Setup names.

#include <filesystem>
#include <fstream>
#include <random>
#include <string>
#include <thread>
#include <utility>

#include "bench/gradwire_client.h"
#include "bench/probes.h"
#include "bench/runner.h"
#include "bench/system.h"
#include "bench/transports.h"

namespace gradwire::bench {
namespace {

std::string SecretFile(const Trial& trial) { return trial.folder + "/secret"; }

// Only its owner can enter the trial's folder.
void WriteSecret(const Trial& trial) {
  std::ofstream file(SecretFile(trial));
  std::filesystem::permissions(SecretFile(trial), std::filesystem::perms::owner_read);
  std::random_device random;
  for (int word = 0; word < 8; ++word) file << std::hex << random();
}

std::unique_ptr<Node> StartNode(const Trial& trial, Role role, int rank) {
  Config config;
  config.role = role;
  if (role == Role::kWorker || rank < trial.setup.servers) config.rank = rank;
  config.scheduler = "127.0.0.1:" + std::to_string(trial.port);
  config.hosts_scheduler = role == Role::kServer && rank == 0;
  config.workers = trial.setup.workers;
  config.servers = trial.setup.servers;
  config.lanes = trial.setup.lanes;
  config.replicas = trial.setup.replicas;
  const Transport transport = FindTransport(trial.setup.transport);
  config.share_memory = transport.share_memory;
  config.direct_links = transport.direct_links;
  config.encrypt = trial.setup.encrypt;
  if (config.encrypt) config.secret_file = SecretFile(trial);
  config.log_dir = trial.folder + "/logs";
  std::unique_ptr<Node> node = *Node::Create(std::move(config));
  AnswerProbes(*node);
  node->Start().ThrowIfError();
  return node;
}

void ServeGradwire(const Trial& trial, int rank) {
  while (rank == trial.setup.servers && !std::filesystem::exists(SpareFile(trial)))
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  // How the job ends is for the workers to report.
  (void)StartNode(trial, Role::kServer, rank)->Finish();
}

void WorkGradwire(const Trial& trial, int rank) {
  const std::unique_ptr<Node> node = StartNode(trial, Role::kWorker, rank);
  GradwireClient client(*node, trial, trial.service == Service::kDense ? "dense" : "sparse");
  Work(client, trial);
  node->Finish().ThrowIfError();
}

}  // namespace

System GradwireSystem() {
  return {kGradwire, TransportNames(), [](const Trial& trial) {
            if (trial.setup.encrypt) WriteSecret(trial);
            return RunProcesses(trial, ServeGradwire, WorkGradwire);
          }};
}

}  // namespace gradwire::bench
