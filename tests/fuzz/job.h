// A simulated job whose nodes can be made to send anything.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "fuzz/records.h"
#include "sim/nodes.h"

namespace gradwire::fuzz {

// Packs `object` with every field present, so that a mutation in place can reach any field.
template <typename Object>
std::string PackInFull(const Object& object) {
  flatbuffers::FlatBufferBuilder builder;
  builder.ForceDefaults(true);
  builder.Finish(Object::TableType::Pack(builder, &object));
  return {reinterpret_cast<const char*>(builder.GetBufferPointer()), builder.GetSize()};
}

// One record of an input.
struct Move {
  static Move Parse(std::string_view record);
  std::string ToRecord() const;

  rpc::Method method{};
  std::string head;
  std::string payload;
  uint8_t node = 0;     // The node that sends the message, or that receives it.
  uint8_t options = 0;  // Flags that each target defines for itself.
  uint8_t pause = 0;    // In tenths of the heartbeat timeout. Above 15 it is ignored, for speed.
};

class Job {
 public:
  // Starts the scheduler and nothing else.
  explicit Job(Config job_config);

  static rpc::Peer Scheduler() { return {"scheduler", {"head", 1}}; }

  void StartScheduler();
  void StartServer(int rank);
  // The worker registers and sends heartbeats, and does nothing else.
  void StartWorker(int rank);
  void AwaitStart();
  const cluster::View& view() const { return scheduler->membership().view; }

  // Runs the job until the reply has come, or would have, and for the move's pause. Returns the
  // reply if there was one.
  std::optional<Result<rpc::Message>> Send(sim::NodeProcess& from, const rpc::Peer& to,
                                           const Move& move);

  const Config config;
  sim::Simulation simulation{1};
  sim::Network network{simulation};
  std::unique_ptr<sim::SchedulerProcess> scheduler;
  std::map<int, std::unique_ptr<sim::ServerProcess>> servers;
  std::map<int, std::unique_ptr<sim::MemberProcess>> workers;
};

}  // namespace gradwire::fuzz
