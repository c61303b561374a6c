#include "sim/crowd.h"

#include <algorithm>

#include "sim/ledger.h"
#include "sim/nodes.h"
#include "wire/codec.h"

namespace gradwire::sim {
namespace {

constexpr Duration kSpread = std::chrono::seconds(1);

struct MeetingClient {
  int arrived = 0;
  int passed = 0;
};

class Attendee final : public MemberProcess {
 public:
  Attendee(Simulation& simulation, Network& network, const Config& config, MeetingClient& meetings)
      : MemberProcess(simulation, network, config, StrCat("w", *config.rank)),
        meetings_(meetings),
        next_{Role::kWorker, (*config.rank + 1) % config.workers},
        timer_(control_.loop()) {
    Register({}, [this](const auto& membership) {
      if (membership->started() && !std::exchange(started_, true)) Soon([this] { LookUp(); });
    });
  }
  ~Attendee() override { Silence(); }

 private:
  void Soon(Task task) { timer_.After(simulation_.random.UpTo(kSpread), std::move(task)); }

  void LookUp() {
    member_->Follow({.nodes = {next_}});
    if (!membership_->view.Knows(next_)) return timer_.After(kSpread / 10, [this] { LookUp(); });
    const cluster::MemberRecord* next = membership_->view.Find(next_);
    Require(next != nullptr && next->host == StrCat("w", next_.rank), "no word of ", next_);
    Require(membership_->view.summary.workers == config_.workers, "the workers are miscounted");
    Soon([this] { Arrive(); });
  }

  void Arrive() {
    fb::ArrivalT arrival;
    arrival.roles = 1 << static_cast<int>(Role::kWorker);
    arrival.brief = true;
    ++meetings_.arrived;
    member_->client().Ask({rpc::Method::Collective, wire::Pack(arrival), "barrier"},
                          [this](const Result<Buffer>& answer) {
                            Require(answer.ok(), "the barrier failed: ", answer.status());
                            Require(meetings_.arrived == config_.workers, "it opened early");
                            ++meetings_.passed;
                            Soon([this] { Tell(rpc::Method::Finish); });
                          });
  }

  MeetingClient& meetings_;
  const NodeId next_;
  bool started_ = false;
  rpc::Timer timer_;
};

}  // namespace

CostPerNode RunCrowd(const Crowd& crowd) {
  Simulation simulation(1);
  Network network(simulation);
  const auto config_of = [&crowd](Role role, std::optional<int> rank) {
    Config config{.workers = crowd.workers, .servers = crowd.servers, .lanes = 1};
    config.recovery_path = "/state";
    config.role = role;
    config.rank = rank;
    return config;
  };
  const auto await = [&simulation](const char* what, const std::function<bool()>& done) {
    Require(simulation.RunUntil(done, std::chrono::minutes(1)), "the job did not ", what);
  };
  std::optional<SchedulerProcess> head;
  const auto start_scheduler = [&] {
    const Config config = config_of(Role::kScheduler, {});
    head.emplace(simulation, network, config,
                 scheduler::Journal::Load(simulation.disk, config, 1).value());
  };
  start_scheduler();

  MeetingClient meetings;
  std::list<ServerProcess> servers;
  std::list<Attendee> workers;
  for (int rank = 0; rank < crowd.servers; ++rank) {
    simulation.After(simulation.random.UpTo(kSpread), [&, rank] {
      servers.emplace_back(simulation, network, config_of(Role::kServer, rank), StrCat("s", rank));
    });
  }
  for (int rank = 0; rank < crowd.workers; ++rank) {
    simulation.After(simulation.random.UpTo(kSpread), [&, rank] {
      workers.emplace_back(simulation, network, config_of(Role::kWorker, rank), meetings);
    });
  }
  await("start", [&] { return head->membership().started(); });
  for (ServerProcess& server : servers) {
    simulation.After(simulation.random.UpTo(kSpread),
                     [&server] { server.Tell(rpc::Method::Finish); });
  }
  if (crowd.scheduler_restarts) {
    await("come to its barrier", [&] { return meetings.arrived > crowd.workers / 10; });
    head.reset();
    simulation.disk.Crash();
    simulation.RunUntil([] { return false; }, kSpread / 4);
    start_scheduler();
  }
  await("end", [&] { return head->ended(); });
  simulation.RunUntil([] { return false; }, 2 * kSpread);

  const auto ended_well = [](const NodeProcess& node) {
    return node.ended() && node.membership().end->ok();
  };
  Require(meetings.passed == crowd.workers && ended_well(*head) &&
              std::ranges::all_of(servers, ended_well) && std::ranges::all_of(workers, ended_well),
          "a node did not end well");
  const Counters totals = head->counters();
  const auto share = [&crowd](uint64_t total) {
    return static_cast<double>(total) / (crowd.workers + crowd.servers);
  };
  return {share(totals.requests_received), share(totals.bytes_sent), share(totals.bytes_received),
          share(simulation.disk.bytes_written())};
}

}  // namespace gradwire::sim
