#include "sim/scenario.h"

#include <algorithm>

#include "sim/audit.h"
#include "sim/program.h"
#include "sim/readers.h"
#include "sim/storm.h"

namespace gradwire::sim {
namespace {

// A healed job must finish within this time.
constexpr Duration kPatience = 8 * kLostTimeout;

bool Says(const Status& status, std::string_view text) {
  return status.message().find(text) != std::string::npos;
}

// One job, from its start to its audit.
class Trial {
 public:
  Trial(Simulation& simulation, Network& network, Plan plan, Ledger& ledger, Report& report)
      : simulation_(simulation),
        plan_(std::move(plan)),
        ledger_(ledger),
        report_(report),
        job_{simulation, network, plan_.config},
        storm_(job_, plan_,
               {.start_worker = [this](int rank) { StartWorker(rank); },
                .count = [this](const std::string& fault) { ++report_.counts[fault]; }}),
        readers_(simulation, network, plan_, ledger,
                 [this](const std::string& event) { ++report_.counts[event]; }),
        stage_{.simulation = simulation,
               .plan = plan_,
               .ledger = ledger,
               .epoch = ledger.last_epoch(),
               .used = [this](const std::string& feature, int rank) { OnUsed(feature, rank); },
               .excuses_save = [this](Code code) { return ExcusesSave(code); },
               .round_trip = 2 * network.faults.delay} {}

  void Run() {
    for (const std::string& feature : plan_.Features()) ++report_.counts[feature];
    simulation_.Note(StrCat("*** a job with ", Join(plan_.Features(), 9), "; last steps ",
                            Join(plan_.last_steps)));
    job_.StartScheduler().ThrowIfError();
    for (int rank = 0; rank < plan_.config.servers; ++rank) job_.StartServer(rank);
    for (int rank = 0; rank < plan_.config.workers; ++rank) StartWorker(rank);
    Await("start",
          [this] { return orphaned() || job_.view().summary.phase != cluster::Phase::Starting; });
    storm_.Rage();
    Await("finish training", [this] {
      return job_.over() || orphaned() || (WorkersDone() && ServersKnown() && Settled(job_));
    });
    storm_.Calm();
    // A job does not wait for silent servers once its workers have finished.
    if (!job_.over() && !orphaned()) {
      AuditCopies(job_);
      for (int group = 0; group < plan_.config.server_groups; ++group)
        ledger_.CheckModel(ReadServers(job_, group));
      readers_.Audit(ReadServers(job_));
      for (auto& [rank, server] : job_.servers) server->Tell(rpc::Method::Finish);
    }
    Await("end", [this] { return AllEnded(); });
    simulation_.RunUntil([] { return false; }, std::chrono::milliseconds(50));
    for (const auto& [rank, worker] : job_.workers)
      Require(worker->pending_calls() == 0, "a call of worker/", rank, " never completed");
    if (plan_.config.on_worker_loss == WorkerLoss::kDrop) {
      for (const int rank : damage().killed_workers) ledger_.epoch(stage_.epoch).Told(rank);
    }
    ++report_.counts[CheckEnd()];
    AuditCheckpoints();
  }

 private:
  const Storm::Damage& damage() const { return storm_.damage(); }
  // Whether the scheduler has died and cannot be restarted.
  bool orphaned() const { return damage().killed_scheduler && plan_.config.recovery_path.empty(); }

  void StartWorker(int rank) {
    WorkerProcess& worker = job_.StartWorker(rank);
    programs_.erase(rank);
    programs_.try_emplace(rank, stage_, worker);
  }

  void OnUsed(const std::string& feature, int rank) {
    ++report_.counts[feature];
    if (simulation_.verbose) {
      simulation_.Note(
          StrCat("--- worker/", rank, " at step ", job_.workers.at(rank)->steps(), ": ", feature));
    }
    if (feature.starts_with("restore")) storm_.Ambush("a restore", rank);
    if (feature.ends_with("save")) storm_.Ambush("a save", rank);
    if (feature == "align") storm_.Ambush("an align", rank);
  }

  bool ExcusesSave(Code code) const {
    if (code == Code::kIoError) return damage().broke_disk;
    if (code == Code::kUnavailable) return damage().may_be_misjudged || damage().moved_partitions;
    // A meeting gives the job's own failure.
    return job_.over() && code == job_.view().Failure().code();
  }

  void Await(const char* what, const std::function<bool()>& done) {
    for (const Time deadline = simulation_.Now() + kPatience; !done();) {
      Require(simulation_.Now() < deadline, "the job did not ", what);
      simulation_.RunUntil([] { return false; }, std::chrono::milliseconds(30));
      Supervise();
    }
  }

  // Acts as a launcher: it removes processes that have exited, and restarts a refused worker.
  void Supervise() {
    std::erase_if(job_.servers, [this](const auto& server) {
      const auto& end = server.second->membership().end;
      Require(!end || end->code() != Code::kAborted || job_.over() || orphaned(),
              "a server gave up: ", end.value_or(Status()));
      return end.has_value();
    });
    std::vector<int> refused;
    for (auto& [rank, worker] : job_.workers) {
      if (!worker->ended() || job_.view().summary.phase != cluster::Phase::Running) continue;
      Require(worker->membership().self.generation == 0, "worker/", rank,
              " gave up: ", *worker->membership().end);
      refused.push_back(rank);
    }
    for (const int rank : refused) StartWorker(rank);
  }

  bool WorkersDone() const {
    const auto& members = job_.view().members;
    return !storm_.restarting() && std::ranges::all_of(job_.workers, [](const auto& own) {
      return own.second->finished();
    }) && std::ranges::all_of(members, [](const auto& member) {
      return member.first.role != Role::kWorker || member.second.finished ||
             !cluster::Belongs(member.second);
    });
  }

  // Whether the view has exactly the servers that are running.
  bool ServersKnown() const {
    const cluster::View& view = job_.view();
    return view.Nodes(Role::kServer).size() == job_.servers.size() &&
           std::ranges::all_of(job_.servers, [&](const auto& server) {
             const cluster::MemberRecord* member = view.Find({Role::kServer, server.first});
             return member != nullptr && member->incarnation == server.second->incarnation() &&
                    member->standing == cluster::Standing::Active &&
                    !damage().leaving.contains(member->incarnation);
           });
  }

  bool AllEnded() const {
    return (orphaned() || (job_.scheduler != nullptr && job_.scheduler->ended())) &&
           job_.servers.empty() &&
           std::ranges::all_of(job_.workers, [](const auto& own) { return own.second->ended(); });
  }

  // Returns how the job ended, and checks that the faults account for that end.
  std::string CheckEnd() {
    const Status end = orphaned() ? Status(Code::kAborted, "") : *job_.scheduler->membership().end;
    for (const auto& [rank, worker] : job_.workers) {
      const Status& own = *worker->membership().end;
      Require(end.ok() || !own.ok(), "worker/", rank, " ended well, and the job with ", end);
      // A worker that had yet to hear of the job's start times out waiting for it.
      Require(!orphaned() || Says(own, "scheduler") || own.code() == Code::kDeadlineExceeded ||
                  !worker->membership().view.Failure().ok(),
              "worker/", rank, " lost its scheduler, and ended with ", own);
    }
    if (orphaned()) return "end: the scheduler died";
    const Timeline& timeline = ledger_.epoch(stage_.epoch);
    const WorkerLoss policy = plan_.config.on_worker_loss;
    const bool lost_worker = policy != WorkerLoss::kWait && !damage().killed_workers.empty();
    if (end.ok()) {
      Require(!timeline.Untold(), "the job ended well, and worker/", timeline.Untold().value_or(0),
              " was not told of a failed step");
      Require(plan_.ending != Plan::Ending::kCircle || !damage().killed_workers.empty(),
              "a circle of waits came apart");
      // A worker that joins may die before the job has heard of it.
      Require(policy != WorkerLoss::kFail || !lost_worker ||
                  *damage().killed_workers.begin() >= plan_.config.workers,
              "the job ended well without a worker");
      return "end: finished";
    }
    // A crash loses a partition only if the other copy was given up first, or never there.
    if (end.code() == Code::kDataLoss && Says(end, "last copy") && damage().killed_server &&
        (damage().may_be_misjudged || damage().gambled)) {
      return "end: a partition was lost";
    }
    // A server cannot leave once its successor is gone, or is thought to be.
    if (Says(end, "told to stop") && !damage().leaving.empty() &&
        (damage().killed_server || damage().may_be_misjudged)) {
      return "end: a server had no successor";
    }
    for (const int rank : damage().killed_workers) {
      // Under drop, only the last worker's death ends the job.
      const bool fatal =
          policy == WorkerLoss::kFail || (lost_worker && job_.view().Nodes(Role::kWorker).empty());
      if (fatal && end.code() == Code::kAborted &&
          end.message().starts_with(StrCat("worker/", rank, " on w", rank, " died"))) {
        return "end: a worker died";
      }
    }
    if (end.code() == Code::kResourceExhausted && timeline.flooded()) return "end: a step failed";
    Require(plan_.ending == Plan::Ending::kCircle && Says(end, "waited for each other") &&
                Says(end, "call Align"),
            "the job ended with ", end);
    return "end: a circle of waits";
  }

  void CountLink(const checkpoint::Manifest& manifest) {
    ++report_.counts["incremental checkpoint"];
    if (damage().moved_partitions) ++report_.counts["incremental checkpoint with moved partitions"];
    for (const checkpoint::ShardFile& shard : manifest.shards) {
      for (const auto& [table, changes] : shard.changes)
        report_.counts["erased key in an incremental checkpoint"] += changes.erased > 0 ? 1 : 0;
    }
  }

  // Cuts the host's power, which every checkpoint that anybody was told of must survive.
  void AuditCheckpoints() {
    MemoryDisk& disk = simulation_.disk;
    disk.Crash();
    std::set<std::string> promised = {job_.view().summary.last_checkpoint};
    for (const Ledger::Save& save : ledger_.saves) promised.insert(save.checkpoint);
    std::vector<std::string> folders = {kCheckpoints};
    if (plan_.rollback) folders.push_back(plan_.rollback->folder);
    for (const std::string& folder : folders) {
      const auto names = disk.List(folder);
      for (size_t i = 0; names.ok() && i < names->size(); ++i) {
        const std::string path = folder + "/" + (*names)[i];
        const Result<Contents> contents = ReadCheckpoint(disk, path);
        if (contents.status().code() == Code::kNotFound) continue;
        ledger_.CheckCheckpoint(path, contents.value());
        promised.erase(path);
        if (!contents->manifest.bases.empty()) CountLink(contents->manifest);
      }
    }
    promised.erase("");
    Require(promised.empty(), "checkpoints are missing: ", Join(promised));
    ledger_.saves.clear();
  }

  Simulation& simulation_;
  const Plan plan_;
  Ledger& ledger_;
  Report& report_;
  Job job_;
  Storm storm_;
  Readers readers_;
  Stage stage_;
  std::map<int, Program> programs_;
};

void RunJobs(Simulation& simulation, Report& report) {
  Random& random = simulation.random;
  Network network(simulation);
  const Tables tables = DrawTables(random);
  Ledger ledger(tables);
  Trial(simulation, network, DrawPlan(random, tables, {}), ledger, report).Run();
  if (auto saved = ReadCheckpoint(simulation.disk, kCheckpoints);
      saved.ok() && random.Chance(0.3)) {
    Plan plan = DrawPlan(random, tables, saved->manifest.step);
    ledger.BeginEpoch(std::move(*saved));
    Trial(simulation, network, std::move(plan), ledger, report).Run();
  }
  ledger.CheckEpochs();
}

}  // namespace

Report RunScenario(uint64_t seed, bool verbose) {
  Report report;
  Simulation simulation(seed);
  simulation.verbose = verbose;
  try {
    RunJobs(simulation, report);
  } catch (const std::exception& error) {
    report.violation = error.what();
  }
  report.digest = simulation.digest;
  return report;
}

}  // namespace gradwire::sim
