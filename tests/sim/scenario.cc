#include "sim/scenario.h"

#include <algorithm>
#include <set>

#include "sim/audit.h"
#include "sim/worker.h"

namespace gradwire::sim {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr Duration kHeartbeatTimeout = milliseconds(400);
// Faults strike within this time of the start, and a healed job must finish within the next.
constexpr Duration kStormLength = milliseconds(1200);
constexpr Duration kPatience = seconds(40);
// Longer than start_timeout and lost_timeout.
constexpr Duration kSuspension = kPatience / 2;

class Scenario {
 public:
  Scenario(uint64_t seed, bool verbose, Report& report) : simulation_(seed), report_(report) {
    simulation_.verbose = verbose;
  }

  void Run() {
    Draw();
    StartScheduler();
    for (int rank = 0; rank < config_.servers; ++rank) StartServer(rank);
    for (int rank = 0; rank < config_.workers; ++rank) StartWorker(rank);
    Await("start", [this] { return view().summary.phase != cluster::Phase::Starting; });
    for (int left = random_.Between(0, 7); left > 0; --left) {
      After(random_.UpTo(kStormLength), [this] { Strike(); });
    }
    simulation_.RunUntil([this] { return over(); }, kStormLength + 2 * kHeartbeatTimeout);
    if (resumed_at_) simulation_.RunUntil([this] { return over(); }, kSuspension);
    network_.Heal();

    const FindReplica find = [this](const fb::Copy& copy, uint32_t partition) {
      return servers_.contains(copy.server()) ? servers_[copy.server()]->Find(copy, partition)
                                              : nullptr;
    };
    Await("finish training",
          [&] { return over() || (WorkersDone(0) && MembersKnown() && Settled(view(), find)); });
    report_.finished = !failed();
    // A job does not wait for silent servers once its workers have finished.
    if (!over()) {
      AuditServers(view(), find, ledger_);
      for (auto& [rank, server] : servers_) server->Tell(rpc::Method::Finish);
    }
    Await("end", [this] { return AllEnded(); });
    CheckEnd();
    report_.digest = simulation_.digest;
  }

 private:
  void Draw() {
    const int groups = random_.Chance(0.15) ? 2 : 1;
    config_ = {.workers = groups * random_.Between(1, 4 - groups),
               .servers = groups * random_.Between(1, 6 - 2 * groups),
               .partitions = random_.Between(1, 5),
               .replicas = std::min(random_.Between(1, 4), random_.Between(2, 3)),
               .worker_groups = groups,
               .server_groups = groups,
               .sync_freq = random_.Between(1, 4),
               .lanes = random_.Between(1, 2),
               .start_timeout = kPatience / 4,
               .heartbeat_timeout = kHeartbeatTimeout,
               .lost_timeout = kPatience / 4,
               .on_worker_loss = WorkerLoss::kWait,
               .recovery_path = "/state"};
    if (groups == 1 && random_.Chance(0.3)) {
      config_.checkpoint_dir = "/checkpoints";
      config_.checkpoint_interval = milliseconds(random_.Between(200, 700));
    }
    next_server_ = config_.servers;
    const auto odds = [this] { return random_.Chance(0.5) ? 0.0 : 0.002 * random_.Between(1, 10); };
    network_.faults.delay = std::chrono::microseconds(random_.Chance(0.7) ? 300 : 8000);
    if (random_.Chance(0.7))
      network_.faults = {odds(), odds(), odds(), 20 * odds(), network_.faults.delay};
    may_be_misjudged_ = network_.faults.loss > 0 || network_.faults.reordering > 0;
  }

  const cluster::View& view() const {
    return scheduler_ != nullptr ? scheduler_->outlook().view : no_view_;
  }
  bool over() const { return view().summary.phase > cluster::Phase::Running; }
  bool failed() const { return view().summary.failure_code != 0; }

  void Await(const char* what, const std::function<bool()>& done) {
    for (const Time deadline = simulation_.Now() + kPatience; !done();) {
      Require(simulation_.Now() < deadline, "the job did not ", what);
      simulation_.RunUntil([] { return false; }, milliseconds(30));
      Supervise();
    }
  }

  // What a launcher does: it clears away what has exited, and restarts a worker that was refused.
  void Supervise() {
    std::erase_if(servers_, [this](const auto& server) {
      const auto& end = server.second->outlook().end;
      Require(!end || end->code() != Code::kAborted || over(),
              "a server gave up: ", end.value_or(Status()));
      return end.has_value();
    });
    for (auto& [rank, worker] : workers_) {
      const bool refused = worker != nullptr && worker->ended() && !worker->done();
      if (refused && view().summary.phase == cluster::Phase::Running) StartWorker(rank);
    }
  }

  void StartScheduler() {
    Config own = config_;
    own.role = Role::kScheduler;
    auto state = scheduler::Journal::Load(simulation_.disk, own, 1);
    if (state.status().code() == Code::kIoError)
      return After(milliseconds(10), [this] { StartScheduler(); });
    scheduler_ =
        std::make_unique<SchedulerProcess>(simulation_, network_, own, std::move(state).value());
  }

  void StartServer(int rank) {
    Config own = config_;
    own.role = Role::kServer;
    own.rank = rank;
    servers_[rank] = std::make_unique<ServerProcess>(simulation_, network_, own, StrCat("s", rank));
  }

  void StartWorker(int rank) {
    Config own = config_;
    own.rank = rank;
    WorkerProcess::Plan plan{last_steps_.try_emplace(rank, random_.Between(4, 10)).first->second,
                             kStormLength / 4};
    if (rank == 0 && config_.server_groups > 1) plan.may_merge = [this] { return WorkersDone(1); };
    workers_[rank].reset();
    workers_[rank] = std::make_unique<WorkerProcess>(simulation_, network_, own, ledger_, plan);
  }

  bool WorkersDone(int from_rank) const {
    return std::all_of(workers_.lower_bound(from_rank), workers_.end(), [](const auto& worker) {
      return worker.second != nullptr && worker.second->done();
    });
  }

  // The view has exactly the servers that are running.
  bool MembersKnown() const {
    return restarts_due_ == 0 && view().Nodes(Role::kServer).size() == servers_.size() &&
           std::ranges::all_of(servers_, [this](const auto& server) {
             const cluster::MemberRecord* member = view().Find({Role::kServer, server.first});
             return member != nullptr && member->incarnation == server.second->incarnation() &&
                    member->standing == cluster::Standing::Active &&
                    !leaving_.contains(member->incarnation);
           });
  }

  bool AllEnded() const {
    return scheduler_ != nullptr && scheduler_->ended() && servers_.empty() &&
           std::ranges::all_of(workers_, [](const auto& worker) {
             return worker.second != nullptr && worker.second->ended();
           });
  }

  void CheckEnd() {
    const Status& end = *scheduler_->outlook().end;
    // A crash loses a partition only if the other copy was given up first, or never there.
    const bool excusable =
        end.code() == Code::kDataLoss && crashed_server_ && (may_be_misjudged_ || gambled_);
    // Nor can a server leave once the one that was to take over is gone, or thought to be.
    const bool stranded = end.message().find("told to stop") != std::string::npos &&
                          !leaving_.empty() && (crashed_server_ || may_be_misjudged_);
    Require(report_.finished ? end.ok() : excusable || stranded, "the job ended with ", end);
    simulation_.RunUntil([] { return false; }, milliseconds(1));
    ledger_.CheckNothingPending();
    if (!view().summary.last_checkpoint.empty())
      AuditCheckpoint(simulation_.disk, config_.checkpoint_dir, ledger_);
    ledger_.CheckReads();
  }

  Process* AnyProcess() {
    std::vector<Process*> all = {scheduler_.get()};
    for (auto& [rank, server] : servers_) all.insert(all.end(), 2, server.get());
    for (auto& [rank, worker] : workers_) all.push_back(worker.get());
    return all[random_.Next() % all.size()];
  }

  void Count(const char* fault, const std::string& details) {
    ++report_.faults[fault];
    simulation_.Note(StrCat("*** ", fault, " ", details));
  }

  // The launcher and the storm are suspended with the job.
  void After(Duration wait, Task task) {
    simulation_.After(wait, [this, task = std::move(task)] {
      if (simulation_.Now() < resumed_at_) return simulation_.After(kSuspension, task);
      task();
    });
  }

  // Every process stops, and they resume in any order. That is no excuse for a false suspicion.
  void Suspend() {
    if (resumed_at_) return;
    Count("suspension", "");
    resumed_at_ = simulation_.Now() + kSuspension;
    const auto pause = [this](Process* process) {
      if (process != nullptr) process->Pause(kSuspension - random_.UpTo(kHeartbeatTimeout / 4));
    };
    pause(scheduler_.get());
    for (auto& [rank, server] : servers_) pause(server.get());
    for (auto& [rank, worker] : workers_) pause(worker.get());
  }

  void Restart(Duration wait, Task start) {
    ++restarts_due_;
    After(wait, [this, start = std::move(start)] {
      --restarts_due_;
      start();
    });
  }

  void Strike() {
    if (over() || servers_.empty()) return;
    const Duration length = random_.UpTo(3 * kHeartbeatTimeout);
    const int server =
        std::next(servers_.begin(), random_.Between(0, static_cast<int>(servers_.size()) - 1))
            ->first;
    const int worker = random_.Between(0, static_cast<int>(workers_.size()) - 1);
    Process* one = AnyProcess();
    Process* other = AnyProcess();
    switch (random_.Between(0, 12)) {
      case 0:
      case 1:
        return CrashServer(server, length);
      case 2:
        if (workers_[worker] == nullptr) return;
        Count("worker crash", StrCat(worker));
        workers_[worker].reset();
        return Restart(length / 2, [this, worker] { StartWorker(worker); });
      case 3:
        if (scheduler_ == nullptr) return;
        Count("scheduler crash", "");
        scheduler_.reset();
        simulation_.disk.Crash();
        may_be_misjudged_ = true;
        return Restart(length, [this] { StartScheduler(); });
      case 4:
        if (one == nullptr) return;
        Count("pause", StrCat(one->host(), " ", FormatDuration(length)));
        may_be_misjudged_ = true;
        return one->Pause(length);
      case 5:
        if (one == nullptr || other == nullptr) return;
        Count("one-way cut",
              StrCat(one->host(), " to ", other->host(), " ", FormatDuration(length)));
        may_be_misjudged_ = true;
        return network_.Cut(one->host(), other->host(), length);
      case 6:
      case 7:
        // It is replaced while it still serves, and a worker may not hear of that.
        Count("cut from the scheduler",
              StrCat("s", server, " ", FormatDuration(length + kHeartbeatTimeout)));
        may_be_misjudged_ = true;
        if (random_.Chance(0.5))
          network_.Cut("head", StrCat("w", worker), length + kHeartbeatTimeout);
        return network_.Cut(StrCat("s", server), "head", length + kHeartbeatTimeout);
      case 8:
        Count("disk fault", "");
        may_be_misjudged_ = true;
        return simulation_.disk.FailAfter(random_.Between(0, 5), random_.Between(1, 3));
      case 9:
        Count("server joins", StrCat(next_server_));
        return StartServer(next_server_++);
      case 10:
        return DrainServer(server);
      case 11:
        return Suspend();
      default:
        if (config_.server_groups > 1 || WorkersDone(0)) return;
        Count("worker joins", StrCat(workers_.size()));
        return StartWorker(static_cast<int>(workers_.size()));
    }
  }

  bool Staying(int server) const {
    return servers_.contains(server) && !leaving_.contains(servers_.at(server)->incarnation()) &&
           view().Find({Role::kServer, server}) != nullptr &&
           view().Server(server).incarnation == servers_.at(server)->incarnation();
  }

  // Whether the group of `server` has another that is not on its way out.
  bool Replaceable(int server) const {
    return Staying(server) && std::ranges::any_of(servers_, [&](const auto& other) {
             return other.first != server && Staying(other.first) &&
                    view().Server(other.first).group == view().Server(server).group;
           });
  }

  void CrashServer(int server, Duration downtime) {
    const bool safe =
        Replaceable(server) && !view().summary.scaling &&
        std::ranges::all_of(view().placements, [&](const auto& placement) {
          return std::ranges::any_of(placement.copies, [&](const fb::Copy& copy) {
            return copy.in_sync() && copy.server() != server && Staying(copy.server());
          });
        });
    if (!safe && !random_.Chance(0.1)) return;
    gambled_ |= !safe;
    crashed_server_ = true;
    Count("server crash", StrCat(server));
    servers_.erase(server);
    if (random_.Chance(0.6)) Restart(downtime / 2, [this, server] { StartServer(server); });
  }

  void DrainServer(int server) {
    if (!Replaceable(server)) return;
    Count("server leaves", StrCat(server));
    leaving_.insert(servers_[server]->incarnation());
    servers_[server]->Tell(rpc::Method::Leave);
  }

  Simulation simulation_;
  Random& random_ = simulation_.random;
  Network network_{simulation_};
  Report& report_;
  Config config_;
  Ledger ledger_;
  const cluster::View no_view_;

  std::unique_ptr<SchedulerProcess> scheduler_;
  std::map<int, std::unique_ptr<ServerProcess>> servers_;
  std::map<int, std::unique_ptr<WorkerProcess>> workers_;  // Null while one is down.
  std::map<int, uint64_t> last_steps_;
  std::set<uint64_t> leaving_;
  std::optional<Time> resumed_at_;  // Set once the job has been suspended.
  int next_server_ = 0;
  int restarts_due_ = 0;
  bool crashed_server_ = false;
  bool may_be_misjudged_ = false;
  bool gambled_ = false;  // A server crashed that may have had a partition's only copy.
};

}  // namespace

Report RunScenario(uint64_t seed, bool verbose) {
  Report report;
  try {
    Scenario(seed, verbose, report).Run();
  } catch (const std::exception& error) {
    report.violation = error.what();
  }
  return report;
}

}  // namespace gradwire::sim
