// Which nodes a launcher's task runs.
#include <algorithm>

#include "base/text.h"
#include "gradwire/topology.h"
#include "settings/launchers.h"
#include "settings/task_launcher.h"
#include "settings/values.h"

namespace gradwire {
namespace {

// Returns whether this task is to run the scheduler, if the launcher has a say in that.
Result<std::optional<bool>> OfferTaskScheduler(const TaskLauncher& launcher, Settings& settings) {
  if (settings.Given("scheduler")) return std::optional<bool>();
  GW_ASSIGN(const auto place, launcher.PlaceScheduler());
  GW_RETURN_IF_ERROR(settings.Offer("scheduler", place.address, place.source));
  return place.here;
}

// PMIX_RANK and PMI_ID give a task its number but no count. The other launchers' counts may be lost
// on the way to the task, for example into a container.
Status CheckNoOtherLauncher(const Environment& environment, const Settings& settings) {
  for (const std::string_view variable :
       {"PMIX_RANK", "PMI_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"}) {
    if (settings.Given("scheduler") || ParseInteger(ValueOf(environment, variable)) <= 0) continue;
    return Invalid(variable,
                   " makes this one task of several, but nothing describes the others; set "
                   "GRADWIRE_ROLE, GRADWIRE_SCHEDULER and the counts, or use `gradwire run`");
  }
  return {};
}

// Fills in the count of workers or of servers, if it was not given, from the tasks left over.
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
      return Invalid(source, " is ", tasks, ", and the servers take ", server_tasks,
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
  const auto launcher = TaskLauncher::Find(environment, settings.Given("scheduler"));
  if (!launcher) return CheckNoOtherLauncher(environment, settings);
  if (settings.Given("role") || settings.Given("process")) {
    return OfferTaskScheduler(*launcher, settings).status();
  }
  const TaskLauncher::Variables& names = launcher->variables();
  GW_ASSIGN(const auto index, NumberIn(environment, names.index, 0));

  std::optional<int> tasks;
  if (!names.count.empty()) {
    GW_ASSIGN(const auto count, NumberIn(environment, names.count, 1));
    // A lone task is a program on its own, unless the settings make a cluster of it.
    if (count == 1 && settings.separate_servers && !settings.Given("scheduler")) return {};
    tasks = count;
    GW_RETURN_IF_ERROR(OfferCounts(count, names.count, settings));
  } else if (!settings.Given("workers")) {
    return Invalid(names.index,
                   " does not say how many tasks there are; set --workers or GRADWIRE_WORKERS. For "
                   "each task to train a model of its own, start it with `gradwire run`");
  } else if (!settings.separate_servers) {
    const int processes = settings.workers / settings.workers_per_process;
    GW_RETURN_IF_ERROR(OfferCounts(processes, names.index, settings));
  }

  GW_ASSIGN(const auto topology, Topology::FromConfig(settings));
  const int needed = topology.num_processes();
  if (tasks.value_or(needed) != needed || index >= needed) {
    return Invalid(settings.workers, " workers and ", settings.servers, " servers need ", needed,
                   " tasks, but ", names.index, " is ", index,
                   tasks ? StrCat(" and ", names.count, " is ", *tasks) : "");
  }
  // Separate servers take the first tasks, and a topology numbers their processes last.
  const int shift = settings.separate_servers ? topology.num_processes(Role::kWorker) : 0;
  GW_RETURN_IF_ERROR(settings.Offer("process", StrCat((index + shift) % needed), names.index));
  for (const std::string_view variable : {"TORCHELASTIC_RUN_ID", "SLURM_JOB_ID"}) {
    GW_RETURN_IF_ERROR(settings.Offer("job", ValueOf(environment, variable), variable));
  }
  GW_RETURN_IF_ERROR(settings.Offer("launch", launcher->Launch(), "the launcher"));
  GW_ASSIGN(const auto here, OfferTaskScheduler(*launcher, settings));
  return settings.Offer("hosts_scheduler", here.value_or(index == 0) ? "true" : "", names.index);
}

Environment WithoutServerRanks(Environment environment, const Settings& settings) {
  const auto source = settings.sources.find("process");
  if (source == settings.sources.end() || source->second != "RANK") return environment;
  const auto number = [&](std::string_view name) {
    return ParseInteger(ValueOf(environment, name));
  };
  const auto lower = [&](const std::string& name, int amount) {
    if (const auto value = number(name)) environment[name] = StrCat(*value - amount);
  };
  const int rank = number("RANK").value_or(0);
  const int servers = rank - settings.process.value_or(rank);
  if (servers <= 0) return environment;

  // Rank 0 serves torch's store on MASTER_ADDR, unless torchrun does. If that host has no worker,
  // the workers would wait for half an hour. This bad port makes them fail at once with its text.
  if (AsciiLower(ValueOf(environment, "TORCHELASTIC_USE_AGENT_STORE")) != "true" &&
      servers >= number("LOCAL_WORLD_SIZE").value_or(1) &&
      !settings.scheduler.starts_with("127.")) {
    environment["MASTER_PORT"] =
        "none, since MASTER_ADDR has only servers; for DDP, use gradwire exec --colocate";
  }
  const int servers_here = std::max(servers - (rank - number("LOCAL_RANK").value_or(0)), 0);
  for (const char* name : {"RANK", "WORLD_SIZE", "ROLE_RANK", "ROLE_WORLD_SIZE"})
    lower(name, servers);
  for (const char* name : {"LOCAL_RANK", "LOCAL_WORLD_SIZE"}) lower(name, servers_here);
  return environment;
}

}  // namespace gradwire
