// The words in which a test scripts a simulated job: who joins, pushes, is cut off or dies.
#pragma once

#include "sim/audit.h"
#include "sim/plan.h"
#include "support/job.h"
#include "wire/frame.h"

namespace gradwire::sim {

// The job has two tables of sums, one synchronous and one not. Each push adds one amount to rows on
// every partition, so a model that is whole reads as one number.
class Story : public testing::Test {
 protected:
  static inline const store::Spec kSync = store::Spec::Sparse("sync", {.consistency = Sync()});
  static inline const store::Spec kAsync = store::Spec::Sparse("async", {});
  static inline const Keys kRows = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};

  static Floats All(float value) { return Floats(kRows.size(), value); }

  // Starts every process, and has the workers open the tables.
  void Begin(Config config) {
    if (config.partitions == Config().partitions) config.partitions = 2;
    config.lanes = 1;
    config.heartbeat_timeout = kHeartbeatTimeout;
    config.lost_timeout = kLostTimeout;
    job_.config = config;
    job_.StartScheduler().ThrowIfError();
    for (int rank = 0; rank < config.servers; ++rank) job_.StartServer(rank);
    for (int rank = 0; rank < config.workers; ++rank) job_.StartWorker(rank);
    for (int rank = 0; rank < config.workers; ++rank) OpenTables(rank);
    Until([this] { return job_.view().State() == ClusterState::kReady; });
  }
  // Starts a new worker, or kills a worker's process and starts another in its place.
  void Start(int rank) {
    job_.StartWorker(rank);
    OpenTables(rank);
  }
  WorkerProcess& worker(int rank) { return *job_.workers.at(rank); }
  int PrimaryOf(int partition) const {
    return job_.view().placements.at(partition).copies.at(0).server();
  }

  void Pass(Duration time) {
    Run([] { return false; }, time);
  }
  void Until(const std::function<bool()>& done) {
    Require(Run(done, 3 * kLostTimeout), "the story is stuck");
  }
  // The worker's program blocks in the call, and the story goes on.
  static Future Blocking(const Future& call) {
    call.Then([] {});
    return call;
  }
  Status Await(const Future& call) {
    Until([&] { return call.done(); });
    return call.status();
  }
  Future Succeed(const Future& call) {
    Await(call).ThrowIfError();
    return call;
  }

  Future Push(int rank, const store::Spec& spec, float amount) {
    return worker(rank).Push(spec, kRows, All(amount));
  }
  Floats Read(int rank, const store::Spec& spec) {
    return FloatsOf(Succeed(worker(rank).Pull(spec, kRows)));
  }
  void TakeStep(int rank, float amount, const std::string& state = "") {
    Succeed(Push(rank, kSync, amount));
    Succeed(worker(rank).Step(state));
  }
  Floats Saved(const std::string& folder) {
    return ReadCheckpoint(simulation_.disk, folder)->At(kSync, kRows);
  }

  // Keeps back what one host sends to another, from its next table call of this kind.
  void HoldFrom(fb::OpKind kind, const std::string& from, const std::string& to) {
    network_.Hold(from, to, [kind](const net::Frames& frames) {
      wire::ReadMessage message;
      return wire::ReadFrames(frames, message).ok() &&
             std::ranges::any_of(message.entries, [kind](const wire::ReadEntry& read) {
               if (read.entry->method() != rpc::Method::Table || read.head.empty()) return false;
               const Buffer aligned = Buffer::Copy(read.head);
               const auto& runs = *flatbuffers::GetRoot<fb::TableRequest>(aligned.data())->runs();
               return std::any_of(runs.begin(), runs.end(), [kind](const fb::OpRun* run) {
                 return run->op().kind() == kind;
               });
             });
    });
  }

  Simulation simulation_{1};
  Network network_{simulation_};
  Job job_{simulation_, network_};

 private:
  bool Run(const std::function<bool()>& done, Duration limit) {
    // The story has made its calls from outside the workers' loops, which have not been woken.
    for (auto& [rank, worker] : job_.workers) worker->control().loop().Post([] {});
    return simulation_.RunUntil(done, limit);
  }
  void OpenTables(int rank) {
    Succeed(worker(rank).started());
    for (const store::Spec& spec : {kSync, kAsync}) Succeed(worker(rank).Open(spec));
  }
};

}  // namespace gradwire::sim
