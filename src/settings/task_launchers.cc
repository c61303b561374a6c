#include <algorithm>
#include <array>

#include "base/address.h"
#include "base/text.h"
#include "gradwire/topology.h"
#include "settings/launchers.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// Ports that every task can work out alone. They lie below the range of ephemeral ports.
constexpr int kDefaultPort = 7420;
constexpr int kPortBlock = 10000;

enum class LauncherKind : uint8_t { kTorchrun, kOpenMpi, kMpich, kSlurm, kKubernetes };

struct TaskLauncher {
  LauncherKind kind;
  std::string_view index;        // The variables that give this task's number,
  std::string_view count;        // the number of tasks,
  std::string_view local_count;  // and how many of them are on this host.
  std::string_view proof;        // One that must be set too.
};

// Innermost first: torchrun or mpirun may run inside a Slurm step, and any of them inside a pod.
// A batch script has SLURM_PROCID too, but only a task of srun has a step.
constexpr auto kTaskLaunchers = std::to_array<TaskLauncher>({
    {LauncherKind::kTorchrun, "RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "WORLD_SIZE"},
    {LauncherKind::kOpenMpi, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     "OMPI_COMM_WORLD_LOCAL_SIZE", "OMPI_COMM_WORLD_SIZE"},
    {LauncherKind::kMpich, "PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS", "PMI_SIZE"},
    {LauncherKind::kSlurm, "SLURM_PROCID", "SLURM_NTASKS", "", "SLURM_STEP_NODELIST"},
    {LauncherKind::kKubernetes, "JOB_COMPLETION_INDEX", "", "", "JOB_COMPLETION_INDEX"},
});

const TaskLauncher* FindTaskLauncher(const Environment& environment, const Settings& settings) {
  for (const TaskLauncher& launcher : kTaskLaunchers) {
    if (ValueOf(environment, launcher.index).empty()) continue;
    if (!ValueOf(environment, launcher.proof).empty()) return &launcher;
    // Whoever names a scheduler means the tasks to form a cluster.
    if (settings.Given("scheduler") && !ValueOf(environment, launcher.count).empty()) {
      return &launcher;
    }
  }
  return nullptr;
}

Result<int> NumberIn(const Environment& environment, std::string_view variable, int least) {
  const std::string_view text = ValueOf(environment, variable);
  const int number = ParseInteger(text).value_or(-1);
  if (number >= least) return number;
  return Fail(Code::kInvalidArgument, variable, " takes a whole number from ", least, " up, not ",
              Excerpt(text));
}

// Differs between the jobs and steps that may share a host.
int SlurmPort(const Environment& environment) {
  const auto number = [&](std::string_view name) {
    return static_cast<unsigned>(ParseInteger(ValueOf(environment, name)).value_or(0));
  };
  const unsigned spread = number("SLURM_JOB_ID") + (997 * number("SLURM_STEP_ID"));
  return (2 * kPortBlock) + static_cast<int>(spread % kPortBlock);
}

// Puts the scheduler on the host of task 0, where the launcher tells which that is.
Status OfferTaskScheduler(const TaskLauncher& launcher, const Environment& environment,
                          Settings& settings) {
  if (settings.Given("scheduler")) return {};
  const auto get = [&](std::string_view name) { return ValueOf(environment, name); };
  const auto offer = [&](std::string_view host, int port, std::string_view source) {
    const Address address{std::string(host), static_cast<uint16_t>(port)};
    return settings.Offer("scheduler", address.ToString(), source);
  };

  int port = get("SLURM_JOB_ID").empty() ? kDefaultPort : SlurmPort(environment);
  if (launcher.kind == LauncherKind::kTorchrun && !get("MASTER_PORT").empty()) {
    const auto taken = NumberIn(environment, "MASTER_PORT", 0);
    GW_RETURN_IF_ERROR(taken);
    port = kPortBlock + (*taken % kPortBlock);
    if (port == *taken) port += kPortBlock;
  }
  const std::string_view local = get(launcher.local_count);
  if (!local.empty() && local == get(launcher.count)) {
    return offer("127.0.0.1", port, launcher.local_count);
  }
  if (launcher.kind == LauncherKind::kTorchrun && !get("MASTER_ADDR").empty()) {
    return offer(get("MASTER_ADDR"), port, "MASTER_ADDR");
  }
  const std::string pod_suffix = StrCat("-", get(launcher.index));
  if (launcher.kind == LauncherKind::kKubernetes && get("HOSTNAME").ends_with(pod_suffix)) {
    const auto job = get("HOSTNAME").substr(0, get("HOSTNAME").size() - pod_suffix.size());
    return offer(StrCat(job, "-0.", job), port, "HOSTNAME");
  }
  // mpirun's own step leaves out the host that it runs on, which has rank 0.
  const bool in_step =
      launcher.kind == LauncherKind::kSlurm || launcher.kind == LauncherKind::kMpich;
  const std::string_view list =
      in_step && !get("SLURM_STEP_NODELIST").empty() ? "SLURM_STEP_NODELIST" : "SLURM_JOB_NODELIST";
  if (get(list).empty()) {
    return Fail(Code::kInvalidArgument, launcher.index,
                " makes this one task of several, but nothing says where the scheduler is; give "
                "--scheduler or GRADWIRE_SCHEDULER the host of task 0 and a port");
  }
  const auto host = FirstHost(get(list));
  GW_RETURN_IF_ERROR(host.status().WithContext(list));
  return offer(*host, port, list);
}

// Gives the tasks that the settings leave over to the role whose count they leave open.
Status OfferCounts(int tasks, std::string_view source, Settings& settings) {
  const auto offer = [&](std::string_view name, int64_t processes, int per_process) {
    return settings.Offer(name, StrCat(processes * per_process), source);
  };
  const int servers = settings.Given("servers")
                          ? settings.servers
                          : std::max(settings.server_groups, settings.servers_per_process);
  const int server_tasks = settings.separate_servers ? servers / settings.servers_per_process : 0;
  if (!settings.Given("workers")) {
    if (server_tasks >= tasks) {
      return Fail(Code::kInvalidArgument, source, " is ", tasks, ", and the servers take ",
                  server_tasks,
                  " tasks, so none is left for a worker; start more tasks, lower "
                  "--servers, or use --colocate");
    }
    GW_RETURN_IF_ERROR(offer("workers", tasks - server_tasks, settings.workers_per_process));
  }
  if (settings.Given("servers")) return {};
  const int worker_tasks =
      settings.separate_servers ? settings.workers / settings.workers_per_process : 0;
  return offer("servers", std::max(tasks - worker_tasks, 1), settings.servers_per_process);
}

}  // namespace

Status OfferTask(const Environment& environment, Settings& settings) {
  const TaskLauncher* launcher = FindTaskLauncher(environment, settings);
  if (launcher == nullptr) return {};
  if (settings.Given("role") || settings.Given("process")) {
    return OfferTaskScheduler(*launcher, environment, settings);
  }
  const auto index = NumberIn(environment, launcher->index, 0);
  GW_RETURN_IF_ERROR(index);

  std::optional<int> tasks;
  if (!launcher->count.empty()) {
    const auto count = NumberIn(environment, launcher->count, 1);
    GW_RETURN_IF_ERROR(count);
    // A lone task is a program on its own, unless the settings make a cluster of it.
    if (*count == 1 && settings.separate_servers && !settings.Given("scheduler")) return {};
    tasks = *count;
    GW_RETURN_IF_ERROR(OfferCounts(*count, launcher->count, settings));
  } else if (!settings.Given("workers")) {
    if (!settings.Given("scheduler")) return {};
    return Fail(Code::kInvalidArgument, launcher->index,
                " does not say how many tasks there are; set --workers or GRADWIRE_WORKERS");
  } else if (!settings.separate_servers) {
    const int processes = settings.workers / settings.workers_per_process;
    GW_RETURN_IF_ERROR(OfferCounts(processes, launcher->index, settings));
  }

  const auto topology = Topology::FromConfig(settings);
  GW_RETURN_IF_ERROR(topology);
  const int needed = topology->num_processes();
  if (tasks.value_or(needed) != needed || *index >= needed) {
    return Fail(Code::kInvalidArgument, settings.workers, " workers and ", settings.servers,
                " servers need ", needed, " tasks, but ", launcher->index, " is ", *index,
                tasks ? StrCat(" and ", launcher->count, " is ", *tasks) : "");
  }
  // Separate servers take the first tasks, and a topology numbers their processes last.
  const int shift = settings.separate_servers ? topology->num_processes(Role::kWorker) : 0;
  GW_RETURN_IF_ERROR(settings.Offer("process", StrCat((*index + shift) % needed), launcher->index));
  if (*index == 0) GW_RETURN_IF_ERROR(settings.Offer("hosts_scheduler", "true", launcher->index));
  for (const std::string_view variable : {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"}) {
    GW_RETURN_IF_ERROR(settings.Offer("job", ValueOf(environment, variable), variable));
  }
  return OfferTaskScheduler(*launcher, environment, settings);
}

Result<std::string> FirstHost(std::string_view list) {
  const auto refuse = [list] {
    return Fail(Code::kInvalidArgument, Excerpt(list),
                " is not a list of hosts such as node[001,007-015],host2");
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
