#include "why/logged_job.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <fstream>

#include "base/log_output.h"

namespace gradwire::sim {
namespace {

using std::chrono::seconds;

// No event in a log is earlier than this.
constexpr Duration kFirstDay = std::chrono::days(20000);
constexpr uint64_t kStepsBetweenMeetings = 5;

Config DrawSettings(Random& random) {
  const Duration heartbeat = seconds(std::array{2, 5, 10}[random.Between(0, 2)]);
  Config config{.workers = random.Between(1, 4),
                .servers = random.Between(1, 4),
                .partitions = 6,
                .replicas = random.Between(1, 2),
                .lanes = 1,
                .start_timeout = 10 * heartbeat,
                .table_timeout = random.Between(8, 14) * heartbeat,
                .heartbeat_timeout = heartbeat,
                .lost_timeout = 10 * heartbeat,
                .on_worker_loss = static_cast<WorkerLoss>(random.Between(0, 2))};
  if (random.Chance(0.5)) config.recovery_path = "/state";
  if (random.Chance(0.6)) config.checkpoint_dir = "/automatic";
  if (!config.checkpoint_dir.empty() && random.Chance(0.5)) config.checkpoint_interval = heartbeat;
  return config;
}

}  // namespace

LoggedJob::LoggedJob(uint64_t seed) : simulation_(seed) {
  simulation_.on_event = [this](const LogEvent& event) {
    if (!killing_) log_ += FormatLogLine(event, kFirstDay + simulation_.Wall(), 1);
  };
  job_.config = DrawSettings(random());
  SparseOptions options;
  if (random().Chance(0.6)) options.consistency = Sync();
  table_ = store::Spec::Sparse("weights", options);
  saves_ = random().Chance(0.5);
  meets_ = random().Chance(0.5);
}

std::vector<NodeId> LoggedJob::Nodes(std::optional<Role> role) const {
  std::vector<NodeId> nodes;
  if (job_.scheduler != nullptr) nodes.emplace_back();
  for (const auto& [rank, server] : job_.servers) nodes.push_back({Role::kServer, rank});
  for (const auto& [rank, worker] : job_.workers) nodes.push_back({Role::kWorker, rank});
  std::erase_if(nodes, [role](NodeId id) { return role && id.role != *role; });
  return nodes;
}

NodeId LoggedJob::Any(Role role) {
  const std::vector<NodeId> nodes = Nodes(role);
  Require(!nodes.empty(), "no ", ToString(role), " is left");
  return nodes[random().Next() % nodes.size()];
}

NodeProcess* LoggedJob::Find(NodeId id) const {
  if (std::ranges::count(Nodes(), id) == 0) return nullptr;
  if (id.role == Role::kScheduler) return job_.scheduler.get();
  if (id.role == Role::kServer) return job_.servers.at(id.rank).get();
  return job_.workers.at(id.rank).get();
}

void LoggedJob::StartAll(std::optional<NodeId> absent) {
  std::vector<NodeId> nodes(1);
  for (int rank = 0; rank < config().servers; ++rank) nodes.push_back({Role::kServer, rank});
  for (int rank = 0; rank < config().workers; ++rank) nodes.push_back({Role::kWorker, rank});
  for (const NodeId id : nodes) {
    if (id != absent) Start(id);
    // Some processes start late, as after `import torch`.
    if (random().Chance(0.1)) Pass(random().UpTo(heartbeat()));
  }
}

void LoggedJob::Start(NodeId id) {
  Kill(id);
  simulation_.on_event({LogLevel::kInfo,
                        id.ToString(),
                        "node_start",
                        {{"host", "host"}, {"pid", StrCat(++last_pid_)}}});
  if (id.role == Role::kScheduler) return job_.StartScheduler().ThrowIfError();
  if (id.role == Role::kServer) return job_.StartServer(id.rank);
  programs_.emplace(id.rank, Train(job_.StartWorker(id.rank))).first->second.Start();
}

void LoggedJob::Kill(NodeId id) {
  killing_ = true;
  if (id.role == Role::kScheduler) job_.scheduler.reset();
  if (id.role == Role::kServer) job_.servers.erase(id.rank);
  if (id.role == Role::kWorker) {
    job_.workers.erase(id.rank);
    programs_.erase(id.rank);
    steps_.erase(id.rank);
  }
  killing_ = false;
}

void LoggedJob::Signal(NodeId id) {
  NodeProcess* process = Find(id);
  if (process == nullptr || process->ended()) return;
  process->log().Info("signal", {{"name", "SIGTERM"}, {"handled", "false"}});
  if (id.role == Role::kWorker) return Kill(id);
  if (id.role == Role::kServer) return job_.servers.at(id.rank)->Tell(rpc::Method::Leave);
  job_.scheduler->Abort({Code::kAborted, "the scheduler was told to stop"});
}

Routine LoggedJob::Train(WorkerProcess& worker) {
  const Keys rows = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19};
  const int rank = worker.rank();
  co_await Check(worker, worker.started());
  co_await Check(worker, worker.Open(table_));
  for (uint64_t step = worker.steps(); step < last_step_; steps_[rank] = step = worker.steps()) {
    co_await worker.Compute(Has(rank, Bug::kHangs) ? std::chrono::hours(9) : heartbeat() / 8);
    if (Has(rank, Bug::kThrows)) co_await Abort(worker, "ValueError: the batch is empty");
    co_await Check(worker, worker.Pull(table_, rows));
    const Floats gradients(rows.size(), Has(rank, Bug::kPushesNan) ? NAN : 1);
    co_await Check(worker, worker.Push(table_, rows, gradients));
    co_await Check(worker, worker.Step());
    if ((step + 1) % kStepsBetweenMeetings != 0) continue;
    if (meets_ && !Has(rank, Bug::kSkipsBarrier)) co_await Check(worker, worker.Barrier("epoch"));
    if (saves_) co_await Check(worker, worker.Save("/requested"));
  }
  worker.Finish();
}

// As under RunProcess, an error ends the job.
Routine LoggedJob::Check(WorkerProcess& worker, Future call) {
  co_await call;
  if (!call.status().ok()) co_await Abort(worker, std::string(call.status().message()));
}

Routine LoggedJob::Abort(WorkerProcess& worker, std::string reason) {
  worker.log().Error("abort", {{"cause", reason}});
  worker.Tell(rpc::Method::Abort, reason);
  co_await worker.Compute(std::chrono::hours(9));
}

// A real server calls Finish as soon as it has started, and a process exits once its node has
// ended.
void LoggedJob::ClearAway() {
  for (const auto& [rank, server] : job_.servers) {
    if (server->membership().started() && finished_servers_.insert(server->incarnation()).second)
      server->Tell(rpc::Method::Finish);
  }
  if (job_.scheduler != nullptr) end_ = job_.scheduler->membership().end;
  for (const NodeId id : Nodes()) {
    if (Find(id)->ended()) Kill(id);
  }
}

void LoggedJob::Pass(Duration time) {
  for (const Time end = simulation_.Now() + time; simulation_.Now() < end && !Nodes().empty();) {
    simulation_.RunUntil([] { return false; }, std::min(heartbeat() / 10, end - simulation_.Now()));
    ClearAway();
  }
}

uint64_t LoggedJob::MostSteps() const {
  uint64_t most = 0;
  for (const auto& [rank, steps] : steps_) most = std::max(most, steps);
  return most;
}

void LoggedJob::Recover() {
  const uint64_t goal = MostSteps() + kStepsBetweenMeetings + 1;
  const auto recovered = [&] {
    return job_.view().State() == ClusterState::kReady && steps_.size() == job_.workers.size() &&
           std::ranges::all_of(steps_, [goal](const auto& own) { return own.second >= goal; });
  };
  for (int tries = 0; tries == 0 || !recovered(); ++tries) {
    Require(tries < 100 && !Nodes().empty(), "the job did not recover");
    Pass(heartbeat() / 2);
  }
}

bool LoggedJob::Finish() {
  last_step_ = MostSteps() + 2;
  Pass(50 * heartbeat());
  return end_ && end_->ok();
}

logs::Diagnosis LoggedJob::Diagnose(Duration later) const {
  const std::string path = StrCat(testing::TempDir(), "why-", ::getpid(), ".log");
  std::ofstream(path) << log_;
  logs::Story story = logs::Story::Read(logs::LogFolder::Open(path).value()).value();
  ::unlink(path.c_str());
  story.now = Microseconds(kFirstDay + simulation_.Wall() + later);
  return logs::Diagnosis(story);
}

}  // namespace gradwire::sim
