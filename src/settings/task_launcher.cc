#include "settings/task_launcher.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>

#include "base/address.h"
#include "base/hash.h"
#include "base/process.h"
#include "base/text.h"
#include "settings/launchers.h"
#include "settings/values.h"

namespace gradwire {
namespace {

using Kind = TaskLauncher::Kind;

// Every task works out the scheduler's port alone. These ports lie below the ephemeral range.
constexpr int kDefaultPort = 7420;
constexpr int kPortBlock = 10000;

// Innermost first: torchrun or mpirun may run inside a Slurm step, and any of them inside a pod.
// A batch script has SLURM_PROCID too, but only a task of srun has a step.
constexpr auto kTaskLaunchers = std::to_array<TaskLauncher::Variables>({
    {Kind::kTorchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "WORLD_SIZE"},
    {Kind::kOpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
    {Kind::kMpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS", "PMI_SIZE"},
    {Kind::kSlurm, "SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID", "", "SLURM_STEP_NODELIST"},
    {Kind::kKubernetes, "JOB_COMPLETION_INDEX", "", "", "", "JOB_COMPLETION_INDEX"},
});

// Slurm keeps the ids from 0xfffffff0 up for steps of its own, such as the shell of salloc.
bool IsSlurmsOwnStep(std::string_view id) { return id.size() == 10 && id >= "4294967280"; }

std::string AddressOf(std::string_view host, int port) {
  return Address{std::string(host), static_cast<uint16_t>(port)}.ToString();
}

// MPICH tells a task nothing of its launch, and hands it the Slurm variables of mpirun's host. So
// both are read from Hydra's proxy, the process that starts a host's tasks.
struct HydraProxy {
  std::string launch;
  std::string slurm_node;
};

HydraProxy FindHydraProxy() {
  constexpr std::string_view kNode = "SLURMD_NODENAME=";
  for (int64_t pid = ::getppid(); pid > 1; pid = StatOf(pid).parent) {
    std::ifstream words(StrCat("/proc/", pid, "/cmdline"));
    for (std::string word; std::getline(words, word, '\0');) {
      if (word != "--control-port" || !std::getline(words, word, '\0')) continue;
      HydraProxy proxy{.launch = "hydra-" + word};
      std::ifstream variables(StrCat("/proc/", pid, "/environ"));
      while (std::getline(variables, word, '\0')) {
        if (word.starts_with(kNode)) proxy.slurm_node = word.substr(kNode.size());
      }
      return proxy;
    }
  }
  return {};
}

}  // namespace

std::optional<TaskLauncher> TaskLauncher::Find(const Environment& environment,
                                               bool scheduler_given) {
  for (const Variables& variables : kTaskLaunchers) {
    TaskLauncher launcher(environment, variables);
    if (launcher.Get(variables.index).empty()) continue;
    if (variables.kind == Kind::kSlurm) {
      if (IsSlurmsOwnStep(launcher.Get("SLURM_STEP_ID"))) continue;
      // Under --preserve-env, SLURM_NTASKS is that of the whole allocation.
      launcher.variables_.count = launcher.FirstSet({"SLURM_STEP_NUM_TASKS", variables.count});
    }
    // Whoever names a scheduler means the tasks to form a cluster.
    const bool meant = scheduler_given && !launcher.Get(variables.count).empty();
    if (meant || !launcher.Get(variables.marker).empty()) return launcher;
  }
  return std::nullopt;
}

std::string_view TaskLauncher::Get(std::string_view name) const {
  return ValueOf(environment_, name);
}

// The first of `names` whose variable is set, or else the last name.
std::string_view TaskLauncher::FirstSet(std::initializer_list<std::string_view> names) const {
  return *std::find_if(names.begin(), names.end() - 1,
                       [this](std::string_view name) { return !Get(name).empty(); });
}

std::string TaskLauncher::Launch() const {
  switch (variables_.kind) {
    case Kind::kTorchrun:
      return std::string(Get("TORCHELASTIC_RUN_ID"));
    case Kind::kOpenMpi:
      return std::string(Get(FirstSet({"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"})));
    case Kind::kMpich:
      return Get("PMI_JOBID").empty() ? FindHydraProxy().launch : std::string(Get("PMI_JOBID"));
    case Kind::kSlurm:
      return Get("SLURM_JOB_ID").empty() ? ""
                                         : StrCat(Get("SLURM_JOB_ID"), ".", Get("SLURM_STEP_ID"));
    default:
      return "";
  }
}

// The scheduler's port, which differs between launches that may share a host.
Result<int> TaskLauncher::Port() const {
  if (variables_.kind == Kind::kTorchrun && !Get("MASTER_PORT").empty()) {
    GW_ASSIGN(const auto taken, NumberIn(environment_, "MASTER_PORT", 0));
    const int port = kPortBlock + (taken % kPortBlock);
    return port == taken ? port + kPortBlock : port;
  }
  const auto number = [this](std::string_view name) {
    return static_cast<uint64_t>(ParseInteger(Get(name)).value_or(0));
  };
  // Of mpirun's tasks, only those on other hosts than its own are in a step.
  const bool mpi = variables_.kind == Kind::kOpenMpi || variables_.kind == Kind::kMpich;
  const std::string launch = mpi ? Launch() : "";
  if (launch.empty() && Get("SLURM_JOB_ID").empty()) return kDefaultPort;
  const uint64_t step = variables_.kind == Kind::kOpenMpi ? 0 : number("SLURM_STEP_ID");
  const uint64_t spread =
      launch.empty() ? number("SLURM_JOB_ID") + (997 * step) : HashBytes(launch);
  return (2 * kPortBlock) + static_cast<int>(spread % kPortBlock);
}

Result<TaskLauncher::Place> TaskLauncher::PlaceScheduler() const {
  GW_ASSIGN(const auto port, Port());
  const std::string_view local = Get(variables_.local_count);
  if (!local.empty() && local == Get(variables_.count)) {
    return Place{AddressOf("127.0.0.1", port), variables_.local_count};
  }
  if (variables_.kind == Kind::kTorchrun && !Get("MASTER_ADDR").empty()) {
    return Place{AddressOf(Get("MASTER_ADDR"), port), "MASTER_ADDR"};
  }
  const std::string_view pod = Get("HOSTNAME");
  const std::string suffix = StrCat("-", Get(variables_.index));
  if (variables_.kind == Kind::kKubernetes && pod.ends_with(suffix)) {
    const std::string_view job = pod.substr(0, pod.size() - suffix.size());
    return Place{AddressOf(StrCat(job, "-0.", job), port), "HOSTNAME"};
  }
  return PlaceInSlurmJob(port);
}

// No task is told where task 0 is, so the scheduler goes to the first task on the first host.
Result<TaskLauncher::Place> TaskLauncher::PlaceInSlurmJob(int port) const {
  // Open MPI's own step leaves out the host that mpirun is on.
  const bool in_step = variables_.kind == Kind::kSlurm || variables_.kind == Kind::kMpich;
  const std::string_view list =
      in_step ? FirstSet({"SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST"}) : "SLURM_JOB_NODELIST";
  if (Get(list).empty()) {
    return Invalid(variables_.index,
                   " makes this one task of several, but nothing says where the scheduler is; give "
                   "--scheduler or GRADWIRE_SCHEDULER the host of task 0 and a port");
  }
  GW_ASSIGN(const auto host, WithContext(FirstHost(Get(list)), list));
  Place place{AddressOf(host, port), list};

  // srun itself sets PMI_RANK under --mpi=pmi2, and then numbers the local tasks its own way.
  const std::string_view local_index = Get(FirstSet({variables_.local_index, "SLURM_LOCALID"}));
  if (local_index.empty()) return place;
  const bool hydra = !Get("MPI_LOCALRANKID").empty();
  const std::string node(hydra ? FindHydraProxy().slurm_node : Get("SLURMD_NODENAME"));
  if (!node.empty()) {
    place.here = local_index == "0" && node == host;
  } else if (variables_.kind == Kind::kSlurm && !Get("SLURM_NODEID").empty()) {
    place.here = local_index == "0" && Get("SLURM_NODEID") == "0";
  }
  return place;
}

Result<int> NumberIn(const Environment& environment, std::string_view variable, int least) {
  const std::string_view text = ValueOf(environment, variable);
  const int number = ParseInteger(text).value_or(-1);
  if (number >= least) return number;
  return Invalid(variable, " takes a whole number from ", least, " up, not ", Excerpt(text));
}

Result<std::string> FirstHost(std::string_view list) {
  const auto refuse = [list] {
    return Invalid(Excerpt(list), " is not a list of hosts such as node[001,007-015],host2");
  };
  std::string host;
  for (size_t i = 0; i < list.size() && list[i] != ','; ++i) {
    if (list[i] != '[') {
      host += list[i];
      continue;
    }
    const size_t close = list.find(']', i);
    const size_t end = list.find_first_not_of("0123456789", i + 1);
    if (close == std::string_view::npos || end == i + 1 ||
        std::string_view(",-]").find(list[end]) == std::string_view::npos) {
      return refuse();
    }
    host += list.substr(i + 1, end - i - 1);
    i = close;
  }
  if (!Address::Parse(host + ":1").ok()) return refuse();
  return host;
}

}  // namespace gradwire
