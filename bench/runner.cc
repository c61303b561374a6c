#include "bench/runner.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <filesystem>

#include "bench/children.h"

namespace gradwire::bench {
namespace {

int FreePort() {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int fd = socket(AF_INET, SOCK_STREAM, 0);
  if (fd < 0 || bind(fd, generic, size) != 0 || getsockname(fd, generic, &size) != 0) {
    ThrowErrno("cannot find a free port");
  }
  close(fd);
  return ntohs(address.sin_port);
}

}  // namespace

bool RunProcesses(Trial trial, const Part& serve, const Part& work) {
  Children children;
  const bool changes = FindWorkload(trial.workload).changes_servers;
  for (int rank = 0; serve && rank < trial.setup.servers + (changes ? 1 : 0); ++rank) {
    trial.server_pids.push_back(children.Start("server", [&] { serve(trial, rank); }));
  }
  std::set<pid_t> workers;
  for (int rank = 0; rank < trial.setup.workers; ++rank) {
    workers.insert(children.Start("worker", [&] { work(trial, rank); }));
  }
  return children.WaitFor(workers, changes ? trial.server_pids[trial.setup.servers - 1] : 0);
}

Figures RunTrial(const System& system, Trial trial) {
  const std::string parent = trial.folder;
  trial.folder += "/gradwire-bench-XXXXXX";
  if (mkdtemp(trial.folder.data()) == nullptr) ThrowErrno("cannot make a folder in " + parent);
  trial.port = FreePort();
  if (!system.run(trial)) {
    throw std::runtime_error(trial.workload + " failed on " + system.name + "; any logs are in " +
                             trial.folder);
  }
  Figures figures = ReadFigures(trial);
  std::filesystem::remove_all(trial.folder);
  return figures;
}

}  // namespace gradwire::bench
