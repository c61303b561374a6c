#pragma once

#include <functional>
#include <optional>
#include <set>
#include <string>

#include "sim/job.h"
#include "sim/plan.h"

namespace gradwire::sim {

// The faults that strike one job, and the launcher that restarts what they kill.
class Storm {
 public:
  // The faults that have struck, which decide how the job may end.
  struct Damage {
    std::set<int> killed_workers;
    std::set<uint64_t> leaving;  // The incarnations of the servers that were told to leave.
    bool killed_scheduler = false;
    bool killed_server = false;
    bool gambled = false;  // A server was killed that may have had a partition's only copy.
    bool may_be_misjudged = false;
    bool moved_partitions = false;
    bool broke_disk = false;
  };
  struct Hooks {
    std::function<void(int rank)> start_worker;
    std::function<void(const std::string& fault)> count;
  };

  // Draws the network's rates of loss and delay.
  Storm(Job& job, const Plan& plan, Hooks hooks);
  ~Storm() { *alive_ = false; }

  // Runs the job through its faults, and heals the network.
  void Rage();
  // May kill a process within the next moments, in which `rank` is in the call that is named.
  void Ambush(const std::string& call, int rank);
  // Nothing strikes from now on.
  void Calm() { calm_ = true; }

  const Damage& damage() const { return damage_; }
  bool restarting() const { return restarts_due_ > 0; }

 private:
  void Strike();
  void Count(const std::string& fault, const std::string& details = "");
  void After(Duration wait, Task task);
  void Restart(Duration wait, Task start);
  void StartScheduler();
  Process* AnyProcess();
  int AnyServer();
  bool Staying(int server) const;
  bool Replaceable(int server) const;
  bool LastSurvivor(const MemberProcess& process) const;

  // `when` is added to the name that the fault is counted under.
  void KillWorker(int rank, const std::string& when);
  void KillScheduler(const std::string& when);
  void KillServer(int server, const std::string& when);
  void DrainServer(int server);
  void AddWorker();
  void Suspend();

  Job& job_;
  const Plan& plan_;
  const Hooks hooks_;
  Simulation& simulation_;
  Random& random_;
  const std::shared_ptr<bool> alive_ = std::make_shared<bool>(true);
  Damage damage_;
  std::optional<Time> resumed_at_;  // It is set once the job has been suspended.
  int next_server_;
  int next_worker_;
  int ambushes_left_;
  int restarts_due_ = 0;
  bool calm_ = false;
};

}  // namespace gradwire::sim
