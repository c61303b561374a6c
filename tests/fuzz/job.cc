#include "fuzz/job.h"

#include "rpc/scoped_call.h"

namespace gradwire::fuzz {
namespace {

// The prefix's size keeps the head's words aligned in the record.
struct MovePrefix {
  rpc::Method method;
  uint16_t head_bytes;
  uint8_t node, options, pause, unused;
};

class IdleWorker final : public sim::MemberProcess {
 public:
  IdleWorker(Job& job, const Config& config)
      : MemberProcess(job.simulation, job.network, config, StrCat("w", *config.rank)) {
    Register({}, [](const auto&) {});
  }
  ~IdleWorker() override { Silence(); }
};

Config ForNode(Config config, Role role, std::optional<int> rank) {
  config.role = role;
  config.rank = rank;
  return config;
}

}  // namespace

Move Move::Parse(std::string_view record) {
  const auto prefix = Take<MovePrefix>(record);
  const std::string_view head = TakeBytes(record, prefix.head_bytes);
  return {prefix.method, std::string(head), std::string(record),
          prefix.node,   prefix.options,    prefix.pause};
}

std::string Move::ToRecord() const {
  return BytesOf(MovePrefix{method, static_cast<uint16_t>(head.size()), node, options, pause, 0}) +
         head + payload;
}

Job::Job(Config job_config) : config(std::move(job_config)) { StartScheduler(); }

void Job::StartScheduler() {
  scheduler.reset();
  const Config own = ForNode(config, Role::kScheduler, {});
  // Whatever the scheduler was told, it must be able to read the state that it wrote.
  scheduler = std::make_unique<sim::SchedulerProcess>(
      simulation, network, own, scheduler::Journal::Load(simulation.disk, own, 1).value());
}

void Job::StartServer(int rank) {
  servers[rank] = std::make_unique<sim::ServerProcess>(
      simulation, network, ForNode(config, Role::kServer, rank), StrCat("s", rank));
}

void Job::StartWorker(int rank) {
  workers[rank] = std::make_unique<IdleWorker>(*this, ForNode(config, Role::kWorker, rank));
}

void Job::AwaitStart() {
  simulation.RunUntil([] { return false; }, config.heartbeat_timeout / 20);
}

std::optional<Result<rpc::Message>> Job::Send(sim::NodeProcess& from, const rpc::Peer& to,
                                              const Move& move) {
  std::optional<Result<rpc::Message>> reply;
  const rpc::ScopedCall call(
      from.control(), to, {move.method, rpc::Head(move.head), Buffer::Copy(move.payload)},
      Duration::max(), [&reply](Result<rpc::Message> result) { reply = std::move(result); });
  simulation.RunUntil([&] { return reply.has_value(); }, config.heartbeat_timeout / 1000);
  if (move.pause < 16) {
    simulation.RunUntil([] { return false; }, config.heartbeat_timeout / 10 * move.pause);
  }
  return reply;
}

}  // namespace gradwire::fuzz
