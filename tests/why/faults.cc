#include "why/faults.h"

#include <array>

#include "base/limits.h"

namespace gradwire::sim {
namespace {

using Bug = LoggedJob::Bug;
using Struck = std::optional<Truth>;

constexpr Duration kForEver = std::chrono::hours(9);
constexpr NodeId kScheduler;
constexpr FreeMemory kNoMemory{limits::kMiB, 4096 * limits::kMiB, "its cgroup's limit"};
constexpr FreeMemory kLittleMemory{200 * limits::kMiB, 4096 * limits::kMiB, "its cgroup's limit"};

bool Spares(const LoggedJob& job, Role role) {
  const bool others = job.Nodes(role).size() > 1;
  if (role == Role::kServer) return others && job.config().replicas > 1;
  return role == Role::kWorker && others && job.config().on_worker_loss == WorkerLoss::kDrop;
}

// Draws a node that the job cannot go on without.
NodeId Vital(LoggedJob& job) {
  const auto role = static_cast<Role>(job.random().Between(0, 2));
  return Spares(job, role) ? Vital(job) : job.Any(role);
}

NodeId AnyNode(LoggedJob& job) { return job.Any(static_cast<Role>(job.random().Between(0, 2))); }

bool Writes(const LoggedJob& job) {
  return job.saves() || job.config().checkpoint_interval > Duration::zero();
}

void CutOff(LoggedJob& job, NodeId id, NodeId from, Duration length) {
  const std::string one = job.Find(id)->host();
  const std::string other = job.Find(from)->host();
  const int ways = job.random().Between(1, 3);
  if (ways != 1) job.network().Cut(one, other, length);
  if (ways != 2) job.network().Cut(other, one, length);
}

// Acts on every node, in any order and within a moment.
void ForAll(LoggedJob& job, void (LoggedJob::*act)(NodeId)) {
  for (std::vector<NodeId> nodes = job.Nodes(); !nodes.empty();) {
    const auto next = nodes.begin() + job.random().Between(0, static_cast<int>(nodes.size()) - 1);
    (job.*act)(*next);
    nodes.erase(next);
    job.Pass(job.random().UpTo(std::chrono::microseconds(200)));
  }
}

Struck Plant(LoggedJob& job, Bug bug, std::set<std::string> kinds) {
  const NodeId worker = job.Any(Role::kWorker);
  job.Plant(worker.rank, bug);
  return Truth{std::move(kinds), {worker}};
}

constexpr auto kFatalFaults = std::to_array<FatalFault>({
    {"a kill",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       job.Kill(id);
       return Truth{{id == kScheduler ? "scheduler_lost" : "node_died"}, {id}};
     }},
    {"the kills of a worker that is spared and of the last",
     [](LoggedJob& job) -> Struck {
       if (!Spares(job, Role::kWorker) || job.Nodes(Role::kWorker).size() != 2) return {};
       const std::vector<NodeId> workers = job.Nodes(Role::kWorker);
       job.Kill(workers[0]);
       job.Pass(std::chrono::milliseconds(job.random().Between(200, 1000)));
       job.Kill(workers[1]);
       return Truth{{"node_died"}, {workers[0], workers[1]}};
     }},
    {"a freeze",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       job.Find(id)->Pause(kForEver);
       return Truth{{id == kScheduler ? "scheduler_lost" : "node_frozen"}, {id}};
     }},
    {"a pause past every time limit",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       const Duration length = 3 * job.config().lost_timeout;
       job.Find(id)->Pause(length);
       job.Pass(length);
       return Truth{{"node_paused"}, {id}};
     }},
    {"a cut from the scheduler",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       if (id == kScheduler) return {};
       CutOff(job, id, kScheduler, kForEver);
       return Truth{{"node_cut_off"}, {id}};
     }},
    {"a cut between a worker and a server",
     [](LoggedJob& job) -> Struck {
       const NodeId worker = job.Any(Role::kWorker);
       const NodeId server = job.Any(Role::kServer);
       CutOff(job, worker, server, kForEver);
       return Truth{{"no_answer"}, {server}};
     }},
    {"a server's hung disk",
     [](LoggedJob& job) -> Struck {
       if (!Writes(job)) return {};
       const NodeId id = job.Any(Role::kServer);
       job.Find(id)->HangDisk(kForEver);
       return Truth{{"disk_slow"}, {id}};
     }},
    {"the scheduler's hung disk",
     [](LoggedJob& job) -> Struck {
       const bool in_journal = !job.config().recovery_path.empty() && job.random().Chance(0.5);
       if (!in_journal && !Writes(job)) return {};
       NodeProcess& scheduler = *job.Find(kScheduler);
       in_journal ? scheduler.HangInWrite("/state", kForEver) : scheduler.HangDisk(kForEver);
       return Truth{{"disk_slow"}, {kScheduler}};
     }},
    {"a full disk",
     [](LoggedJob& job) -> Struck {
       if (!job.saves()) return {};
       job.disk().SetCapacity(0);
       return Truth{{"disk_full"}};
     }},
    {"a server without memory",
     [](LoggedJob& job) -> Struck {
       const NodeId id = job.Any(Role::kServer);
       job.Find(id)->memory.free = kNoMemory;
       return Truth{{"out_of_memory"}, {id}};
     }},
    {"the out-of-memory killer",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       job.Find(id)->memory.free = kLittleMemory;
       job.Pass(std::chrono::seconds(1));
       job.Kill(id);
       return Truth{{"out_of_memory"}, {id}};
     }},
    {"a signal to one",
     [](LoggedJob& job) -> Struck {
       const NodeId id = Vital(job);
       if (id.role == Role::kServer && job.Nodes(Role::kServer).size() > 1) return {};
       job.Signal(id);
       return Truth{{"signal"}, {id}};
     }},
    {"a signal to all",
     [](LoggedJob& job) -> Struck {
       ForAll(job, &LoggedJob::Signal);
       return Truth{{"signal"}};
     }},
    {"a kill of all",
     [](LoggedJob& job) -> Struck {
       ForAll(job, &LoggedJob::Kill);
       return Truth{{"vanished"}};
     }},
    {"a worker that hangs",
     [](LoggedJob& job) -> Struck {
       // Nothing shows a hung worker unless another worker waits for it.
       if (job.Nodes(Role::kWorker).size() < 2 || !(job.meets() || job.saves())) return {};
       return Plant(job, Bug::kHangs, {"straggler", "barrier_skipped"});
     }},
    {"a skipped barrier",
     [](LoggedJob& job) -> Struck {
       // Two workers in different meetings are equally at fault.
       if (job.Nodes(Role::kWorker).size() < (job.saves() ? 3 : 2) || !job.meets()) return {};
       return Plant(job, Bug::kSkipsBarrier, {"barrier_skipped", "barrier_mismatch"});
     }},
    {"a NaN", [](LoggedJob& job) { return Plant(job, Bug::kPushesNan, {"nan_gradient"}); }},
    {"an exception", [](LoggedJob& job) { return Plant(job, Bug::kThrows, {"aborted"}); }},
});

// Draws a time that is well within every limit, but may be enough for a node to be suspected.
Duration AWhile(LoggedJob& job) { return job.random().UpTo(3 * job.heartbeat()); }

bool Outlast(LoggedJob& job, const std::function<void(Duration)>& begin) {
  const Duration length = AWhile(job);
  begin(length);
  job.Pass(length);
  return true;
}

bool Restart(LoggedJob& job, NodeId id) {
  Outlast(job, [&](Duration) { job.Kill(id); });
  job.Start(id);
  return true;
}

constexpr auto kPassingFaults = std::to_array<PassingFault>({
    {"a death that is spared",
     [](LoggedJob& job) {
       const NodeId id = AnyNode(job);
       if (!Spares(job, id.role)) return false;
       job.random().Chance(0.7) ? job.Kill(id) : job.Signal(id);
       return true;
     }},
    {"a server's restart",
     [](LoggedJob& job) {
       return Spares(job, Role::kServer) && Restart(job, job.Any(Role::kServer));
     }},
    {"a worker's restart",
     [](LoggedJob& job) {
       return job.config().on_worker_loss == WorkerLoss::kWait &&
              Restart(job, job.Any(Role::kWorker));
     }},
    {"the scheduler's restart",
     // A save that the restart interrupts fails, and these programs do not try again.
     [](LoggedJob& job) {
       return !job.config().recovery_path.empty() && !job.saves() && Restart(job, kScheduler);
     }},
    {"a server that leaves",
     [](LoggedJob& job) {
       if (job.Nodes(Role::kServer).size() < 2) return false;
       job.Signal(job.Any(Role::kServer));
       job.Pass(job.heartbeat());
       return true;
     }},
    {"a pause",
     [](LoggedJob& job) {
       return Outlast(job, [&](Duration length) { job.Find(AnyNode(job))->Pause(length); });
     }},
    {"a suspension",
     [](LoggedJob& job) {
       const Duration length = 2 * job.config().lost_timeout;
       for (const NodeId id : job.Nodes()) job.Find(id)->Pause(length);
       job.Pass(length);
       return true;
     }},
    {"a cut",
     [](LoggedJob& job) {
       const NodeId one = AnyNode(job);
       const NodeId other = AnyNode(job);
       return one != other &&
              Outlast(job, [&](Duration length) { CutOff(job, one, other, length); });
     }},
    {"a slow disk",
     [](LoggedJob& job) {
       return Outlast(job, [&](Duration length) { job.Find(AnyNode(job))->HangDisk(length); });
     }},
    {"a slow write of the scheduler's state",
     [](LoggedJob& job) {
       return !job.config().recovery_path.empty() && Outlast(job, [&](Duration length) {
         job.Find(kScheduler)->HangInWrite("/state", length);
       });
     }},
    {"a disk that is full for a while",
     [](LoggedJob& job) {
       if (job.saves() || !job.config().recovery_path.empty() || !Writes(job)) return false;
       Outlast(job, [&](Duration) { job.disk().SetCapacity(0); });
       job.disk().SetCapacity(UINT64_MAX);
       job.Pass(2 * job.config().checkpoint_interval);
       return true;
     }},
    {"little memory",
     [](LoggedJob& job) {
       SimulatedMemory& memory = job.Find(AnyNode(job))->memory;
       Outlast(job, [&](Duration) { memory.free = kLittleMemory; });
       memory.free = {};
       return true;
     }},
});

}  // namespace

std::span<const FatalFault> FatalFaults() { return kFatalFaults; }

std::span<const PassingFault> PassingFaults() { return kPassingFaults; }

}  // namespace gradwire::sim
