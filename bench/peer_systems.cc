// Starts the programs of bench/peers, which are built or copied to the folder of this one.

#include <sys/socket.h>

#include <filesystem>
#include <memory>

#include "bench/children.h"
#include "bench/runner.h"
#include "bench/system.h"

namespace gradwire::bench {
namespace {

std::string PeerPath(const std::string& name) {
  return std::filesystem::read_symlink("/proc/self/exe").replace_filename("gradwire-bench-" + name);
}

std::string UnlessBuilt(const std::string& path, const std::string& packages) {
  if (std::filesystem::exists(path)) return "";
  return "install " + packages + ", and build with -DGRADWIRE_BENCH_PEERS=ON";
}

[[noreturn]] void Exec(std::vector<std::string> words) {
  std::vector<char*> argv(words.size() + 1);
  std::ranges::transform(words, argv.begin(), [](std::string& word) { return word.data(); });
  execvp(argv[0], argv.data());
  ThrowErrno("cannot run " + words[0]);
}

System GrpcSystem() {
  const std::string path = PeerPath("grpc");
  const auto as = [path](const char* role) -> Part {
    return [=](const Trial& trial, int /*rank*/) { Exec({path, role, ToJson(trial)}); };
  };
  return {"grpc",
          {"tcp"},
          [as](const Trial& trial) { return RunProcesses(trial, as("server"), as("worker")); },
          UnlessBuilt(path, "libgrpc++-dev")};
}

System MpiSystem() {
  const std::string path = PeerPath("mpi");
  const Part launch = [path](const Trial& trial, int /*rank*/) {
    setenv("OMPI_MCA_pml", "ob1", 1);
    setenv("OMPI_MCA_btl", trial.setup.transport == "tcp" ? "self,tcp" : "self,vader", 1);
    setenv("OMPI_MCA_btl_tcp_if_include", "lo", 1);
    setenv("OMPI_MCA_oob_tcp_if_include", "lo", 1);
    Exec({"mpirun", "--allow-run-as-root", "--oversubscribe", "--stdin", "none", "-n", "2", path,
          ToJson(trial)});
  };
  return {"mpi",
          {"tcp", "shm"},
          [launch](const Trial& trial) { return RunProcesses(trial, {}, launch); },
          UnlessBuilt(path, "libopenmpi-dev")};
}

// Importing PyTorch takes longer than a trial, so one interpreter does it once. It then reads a
// trial a line, forks that trial's processes, and answers with one byte.
class PytorchHost {
 public:
  explicit PytorchHost(std::vector<std::string> command) : command_(std::move(command)) {}
  PytorchHost(const PytorchHost&) = delete;
  PytorchHost& operator=(const PytorchHost&) = delete;
  ~PytorchHost() {
    if (socket_ >= 0) close(socket_);
  }

  bool Run(const Trial& trial) {
    if (socket_ < 0) Start();
    const std::string line = ToJson(trial) + "\n";
    char answer = 0;
    return send(socket_, line.data(), line.size(), MSG_NOSIGNAL) == std::ssize(line) &&
           read(socket_, &answer, 1) == 1 && answer == 'y';
  }

 private:
  void Start() {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) ThrowErrno("socketpair");
    children_.Start("pytorch", [&] {
      dup2(ends[1], STDIN_FILENO);
      Exec(command_);
    });
    close(ends[1]);
    socket_ = ends[0];
  }

  std::vector<std::string> command_;
  Children children_;
  int socket_ = -1;
};

System PytorchSystem(const std::string& python) {
  const std::string path = PeerPath("pytorch.py");
  const auto host = std::make_shared<PytorchHost>(std::vector{python, path});
  return {"pytorch",
          {"tcp", "shm"},
          [host](const Trial& trial) { return host->Run(trial); },
          python.empty() ? "name an interpreter that has PyTorch with --python"
                         : UnlessBuilt(path, "PyTorch")};
}

}  // namespace

std::vector<System> PeerSystems(const std::string& python) {
  return {GrpcSystem(), MpiSystem(), PytorchSystem(python)};
}

}  // namespace gradwire::bench
