#pragma once

#include <map>
#include <optional>
#include <string>

#include "cli/log/findings.h"
#include "sim/job.h"

namespace gradwire::sim {

// A simulated job whose processes behave and log as real ones do. It trains until it is told to
// finish.
class LoggedJob {
 public:
  // What a worker's program does wrong, from its next step on.
  enum class Bug : uint8_t { kHangs, kSkipsBarrier, kPushesNan, kThrows };

  // Draws the job's size, settings and program.
  explicit LoggedJob(uint64_t seed);

  const Config& config() const { return job_.config; }
  Random& random() { return simulation_.random; }
  MemoryDisk& disk() { return simulation_.disk; }
  Network& network() { return network_; }
  Duration heartbeat() const { return config().heartbeat_timeout; }
  bool saves() const { return saves_; }
  bool meets() const { return meets_; }
  // Lists the running processes of one role, or of all roles.
  std::vector<NodeId> Nodes(std::optional<Role> role = {}) const;
  NodeId Any(Role role);
  // Returns null if the node is not running.
  NodeProcess* Find(NodeId id) const;

  // Starts every node but `absent`.
  void StartAll(std::optional<NodeId> absent = {});
  void Start(NodeId id);
  void Kill(NodeId id);
  // The process does what a real one does on SIGTERM.
  void Signal(NodeId id);
  void Plant(int rank, Bug bug) { bugs_[rank] = bug; }

  // Returns early once every process has exited.
  void Pass(Duration time);
  // Lets every partition get its copies, and every worker take steps again.
  void Recover();
  // Returns whether the job ended well.
  bool Finish();

  // Returns what `gradwire log why` makes of the logs, when it is run `later` than now.
  logs::Diagnosis Diagnose(Duration later = {}) const;
  const std::string& log() const { return log_; }

 private:
  Routine Train(WorkerProcess& worker);
  Routine Check(WorkerProcess& worker, Future call);
  Routine Abort(WorkerProcess& worker, std::string reason);
  bool Has(int rank, Bug bug) const { return bugs_.contains(rank) && bugs_.at(rank) == bug; }
  void ClearAway();
  uint64_t MostSteps() const;

  Simulation simulation_;
  Network network_{simulation_};
  std::string log_;
  bool killing_ = false;  // A killed process runs no destructor, so it must log nothing.
  Job job_{simulation_, network_};
  store::Spec table_;
  bool saves_ = false;
  bool meets_ = false;
  uint64_t last_step_ = UINT64_MAX;
  std::map<int, Bug> bugs_;
  std::map<int, Routine> programs_;
  std::map<int, uint64_t> steps_;
  std::set<uint64_t> finished_servers_;  // It holds incarnations.
  std::optional<Status> end_;
  int last_pid_ = 100;
};

}  // namespace gradwire::sim
