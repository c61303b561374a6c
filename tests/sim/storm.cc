#include "sim/storm.h"

#include <algorithm>

namespace gradwire::sim {
namespace {

// Most faults strike within this time of the start.
constexpr Duration kStormLength = std::chrono::milliseconds(1200);
// A suspension is longer than start_timeout and lost_timeout.
constexpr Duration kSuspension = 2 * kLostTimeout;
constexpr Duration kLongestFault = 3 * kHeartbeatTimeout;

}  // namespace

Storm::Storm(Job& job, const Plan& plan, Hooks hooks)
    : job_(job),
      plan_(plan),
      hooks_(std::move(hooks)),
      simulation_(job.simulation),
      random_(job.simulation.random),
      next_server_(job.config.servers),
      next_worker_(job.config.workers),
      ambushes_left_(random_.Chance(0.5) ? random_.Between(1, 3) : 0) {
  const auto odds = [this] { return random_.Chance(0.5) ? 0.0 : 0.002 * random_.Between(1, 10); };
  Network::Faults& faults = job_.network.faults;
  faults = {.delay = std::chrono::microseconds(random_.Chance(0.7) ? 300 : 8000)};
  if (random_.Chance(0.7)) faults = {odds(), odds(), odds(), 20 * odds(), faults.delay};
  damage_.may_be_misjudged = faults.loss > 0 || faults.reordering > 0;
}

void Storm::Rage() {
  for (int left = random_.Between(0, 7); left > 0; --left)
    After(random_.UpTo(kStormLength), [this] { Strike(); });
  simulation_.RunUntil([this] { return job_.over(); }, kStormLength + 2 * kHeartbeatTimeout);
  if (resumed_at_) simulation_.RunUntil([this] { return job_.over(); }, kSuspension);
  job_.network.Heal();
}

void Storm::Ambush(const std::string& call, int rank) {
  if (ambushes_left_ == 0 || !random_.Chance(call == "a restore" ? 0.6 : 0.2)) return;
  --ambushes_left_;
  const Duration window = 20 * job_.network.faults.delay + std::chrono::milliseconds(80);
  After(random_.UpTo(window), [this, rank, when = " in " + call] {
    if (calm_ || job_.over() || job_.servers.empty()) return;
    const int victim = random_.Between(0, 3);
    if (victim == 0) return KillScheduler(when);
    victim == 1 ? KillServer(AnyServer(), when) : KillWorker(rank, when);
  });
}

void Storm::Strike() {
  if (calm_ || job_.over() || job_.servers.empty()) return;
  const Duration length = random_.UpTo(kLongestFault);
  const int server = AnyServer();
  const int worker = random_.Between(0, next_worker_ - 1);
  Process* one = AnyProcess();
  Process* other = AnyProcess();
  switch (random_.Between(0, 13)) {
    case 0:
    case 1:
      return KillServer(server, "");
    case 2:
    case 3:
      return KillWorker(worker, "");
    case 4:
      return KillScheduler("");
    case 5:
      if (one == nullptr) return;
      Count("pause", StrCat(one->host(), " ", FormatDuration(length)));
      damage_.may_be_misjudged = true;
      return one->Pause(length);
    case 6:
      if (one == nullptr || other == nullptr) return;
      Count("one-way cut", StrCat(one->host(), " to ", other->host(), " ", FormatDuration(length)));
      damage_.may_be_misjudged = true;
      return job_.network.Cut(one->host(), other->host(), length);
    case 7:
    case 8:
      // The server is replaced while it still serves, and a worker may not hear of that.
      Count("cut from the scheduler",
            StrCat("s", server, " ", FormatDuration(length + kHeartbeatTimeout)));
      damage_.may_be_misjudged = true;
      if (random_.Chance(0.5))
        job_.network.Cut("head", StrCat("w", worker), length + kHeartbeatTimeout);
      return job_.network.Cut(StrCat("s", server), "head", length + kHeartbeatTimeout);
    case 9: {
      Count("disk fault");
      damage_.may_be_misjudged = damage_.broke_disk = true;
      const int successes = random_.Between(0, 5);
      return simulation_.disk.FailAfter(successes, random_.Between(1, 3));
    }
    case 10:
      Count("server joins", StrCat(next_server_));
      damage_.moved_partitions = true;
      return job_.StartServer(next_server_++);
    case 11:
      return DrainServer(server);
    case 12:
      return Suspend();
    default:
      return AddWorker();
  }
}

void Storm::Count(const std::string& fault, const std::string& details) {
  hooks_.count(fault);
  simulation_.Note(StrCat("*** ", fault, " ", details));
}

// The launcher and the storm are suspended with the job.
void Storm::After(Duration wait, Task task) {
  simulation_.After(wait, [this, alive = alive_, task = std::move(task)] {
    if (!*alive) return;
    simulation_.Now() < resumed_at_ ? After(kSuspension, task) : task();
  });
}

void Storm::Restart(Duration wait, Task start) {
  ++restarts_due_;
  After(wait, [this, start = std::move(start)] {
    --restarts_due_;
    if (!job_.over()) start();
  });
}

void Storm::StartScheduler() {
  if (job_.StartScheduler().ok()) return;
  Restart(std::chrono::milliseconds(10), [this] { StartScheduler(); });
}

Process* Storm::AnyProcess() {
  std::vector<Process*> all = {job_.scheduler.get()};
  for (auto& [rank, server] : job_.servers) all.insert(all.end(), 2, server.get());
  for (auto& [rank, worker] : job_.workers) all.push_back(worker.get());
  return all[random_.Next() % all.size()];
}

int Storm::AnyServer() {
  const int last = static_cast<int>(job_.servers.size()) - 1;
  return std::next(job_.servers.begin(), random_.Between(0, last))->first;
}

bool Storm::Staying(int server) const {
  const cluster::MemberRecord* member = job_.view().Find({Role::kServer, server});
  return job_.servers.contains(server) && member != nullptr &&
         member->incarnation == job_.servers.at(server)->incarnation() &&
         !damage_.leaving.contains(member->incarnation);
}

// Whether the group of `server` has another that is not on its way out.
bool Storm::Replaceable(int server) const {
  return Staying(server) && std::ranges::any_of(job_.servers, [&](const auto& other) {
           return other.first != server && Staying(other.first) &&
                  job_.view().Server(other.first).group == job_.view().Server(server).group;
         });
}

// A restarted scheduler that hears from new processes for the whole layout does not resume the job.
bool Storm::LastSurvivor(const MemberProcess& process) const {
  const auto any_survives = [&](const auto& processes, int configured) {
    return std::ranges::any_of(processes, [&](const auto& other) {
      return other.first < configured && other.second.get() != &process &&
             other.second->membership().started() && !other.second->ended();
    });
  };
  return !any_survives(job_.servers, job_.config.servers) &&
         !any_survives(job_.workers, job_.config.workers);
}

void Storm::KillWorker(int rank, const std::string& when) {
  // A launcher does not restart a worker that has done its work.
  if (!job_.workers.contains(rank) || job_.workers.at(rank)->finished()) return;
  if (LastSurvivor(*job_.workers.at(rank))) return;
  Count("worker crash" + when, StrCat(rank));
  job_.workers.erase(rank);
  damage_.killed_workers.insert(rank);
  const WorkerLoss policy = job_.config.on_worker_loss;
  if (policy == WorkerLoss::kWait ||
      (policy == WorkerLoss::kDrop && plan_.admits_workers() && random_.Chance(0.3))) {
    Restart(random_.UpTo(random_.Chance(0.3) ? kLongestFault / 50 : kLongestFault / 2),
            [this, rank] { hooks_.start_worker(rank); });
  }
}

void Storm::KillScheduler(const std::string& when) {
  if (job_.scheduler == nullptr) return;
  Count("scheduler crash" + when);
  job_.scheduler.reset();
  simulation_.disk.Crash();
  damage_.may_be_misjudged = damage_.killed_scheduler = true;
  if (job_.config.recovery_path.empty()) return Calm();
  Restart(random_.UpTo(kLongestFault), [this] { StartScheduler(); });
}

void Storm::KillServer(int server, const std::string& when) {
  if (LastSurvivor(*job_.servers.at(server))) return;
  const bool safe = Replaceable(server) && !job_.view().summary.scaling &&
                    std::ranges::all_of(job_.view().placements, [&](const auto& placement) {
                      return std::ranges::any_of(placement.copies, [&](const fb::Copy& copy) {
                        return copy.in_sync() && copy.server() != server && Staying(copy.server());
                      });
                    });
  if (!safe && !random_.Chance(job_.config.recovery_path.empty() ? 0.5 : 0.05)) return;
  damage_.gambled |= !safe;
  damage_.killed_server = damage_.moved_partitions = true;
  Count("server crash" + when, StrCat(server));
  job_.servers.erase(server);
  if (random_.Chance(0.6))
    Restart(random_.UpTo(kLongestFault / 2), [this, server] { job_.StartServer(server); });
}

void Storm::DrainServer(int server) {
  if (!Replaceable(server)) return;
  Count("server leaves", StrCat(server));
  damage_.moved_partitions = true;
  damage_.leaving.insert(job_.servers[server]->incarnation());
  job_.servers[server]->Tell(rpc::Method::Leave);
}

void Storm::AddWorker() {
  const bool training =
      std::ranges::any_of(job_.workers, [](const auto& own) { return !own.second->finished(); });
  if (!plan_.admits_workers() || !training) return;
  Count("worker joins", StrCat(next_worker_));
  hooks_.start_worker(next_worker_++);
}

// Every process stops, and they resume in any order. No node may suspect another for that.
void Storm::Suspend() {
  if (resumed_at_) return;
  Count("suspension");
  resumed_at_ = simulation_.Now() + kSuspension;
  const auto pause = [this](Process* process) {
    if (process != nullptr) process->Pause(kSuspension - random_.UpTo(kHeartbeatTimeout / 4));
  };
  pause(job_.scheduler.get());
  for (auto& [rank, server] : job_.servers) pause(server.get());
  for (auto& [rank, worker] : job_.workers) pause(worker.get());
}

}  // namespace gradwire::sim
