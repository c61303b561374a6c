#include "bench/runner.h"

#include <netinet/in.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <fstream>
#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>
#include <set>
#include <system_error>

namespace gradwire::bench {
namespace {

[[noreturn]] void ThrowErrno(const std::string& what) {
  throw std::system_error(errno, std::generic_category(), what);
}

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

// Forked processes, which are killed with this object or with this process.
class Children {
 public:
  Children() = default;
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children() {
    for (const pid_t pid : running_) kill(pid, SIGKILL);
    for (const pid_t pid : running_) waitpid(pid, nullptr, 0);
  }

  pid_t Start(const std::string& name, const std::function<void()>& body) {
    const pid_t parent = getpid();
    const pid_t pid = fork();
    if (pid < 0) ThrowErrno("cannot start the " + name);
    if (pid > 0) return *running_.insert(pid).first;

    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent) _exit(1);
    try {
      body();
    } catch (const std::exception& error) {
      std::cerr << "gradwire-bench: " + name + ": " + error.what() + "\n";
      _exit(1);
    }
    _exit(0);
  }

  // Whether `last` exits well before any other fails. `victim` is free to die.
  bool WaitFor(pid_t last, pid_t victim) {
    for (;;) {
      int status = 0;
      const pid_t pid = wait(&status);
      if (pid < 0) ThrowErrno("cannot wait for a process");
      running_.erase(pid);
      if (pid == last || (status != 0 && pid != victim)) return status == 0;
    }
  }

 private:
  std::set<pid_t> running_;
};

bool RunProcesses(const System& system, const Workload& workload, Trial& trial,
                  const std::string& figures_path) {
  Children children;
  for (int rank = 0; rank < trial.replicas; ++rank) {
    trial.servers.push_back(children.Start("server", [&] { system.serve(trial, rank); }));
  }
  const pid_t worker = children.Start("worker", [&] {
    const std::unique_ptr<Client> client = system.connect(trial);
    std::ofstream(figures_path) << nlohmann::json(workload.run(*client, trial));
    client->Close();
  });
  return children.WaitFor(worker, workload.kills_last_server ? trial.servers.back() : 0);
}

}  // namespace

Figures RunTrial(const System& system, const Workload& workload, Trial trial) {
  const std::string parent = trial.folder;
  trial.folder += "/gradwire-bench-XXXXXX";
  if (mkdtemp(trial.folder.data()) == nullptr) ThrowErrno("cannot make a folder in " + parent);
  trial.port = FreePort();
  const std::string figures_path = trial.folder + "/figures.json";
  if (!RunProcesses(system, workload, trial, figures_path)) {
    throw std::runtime_error(workload.name + " failed on " + system.name + "; any logs are in " +
                             trial.folder);
  }
  Figures figures = nlohmann::json::parse(std::ifstream(figures_path));
  std::filesystem::remove_all(trial.folder);
  return figures;
}

}  // namespace gradwire::bench
