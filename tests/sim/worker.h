#pragma once

#include <functional>
#include <optional>

#include "ps/worker.h"
#include "sim/ledger.h"
#include "sim/nodes.h"

namespace gradwire::sim {

// The real table client under a training loop, which writes all that it does in the ledger.
class WorkerProcess final : public MemberProcess {
 public:
  struct Plan {
    uint64_t last_step;  // It finishes on reaching this one.
    Duration thinking;   // The most between two steps.
    // Set on the worker that merges the server groups: whether the other workers are done.
    std::function<bool()> may_merge;
  };

  WorkerProcess(Simulation& simulation, Network& network, const Config& config, Ledger& ledger,
                Plan plan);
  ~WorkerProcess() override;

  bool done() const { return done_; }

 private:
  void OnOutlook(const std::shared_ptr<const cluster::Outlook>& outlook);
  void CreateTables();
  void BeginStep();
  void PushAndPullCounts();
  void EndStep();
  void Finish(int merges_left);
  auto PlanOf(table::Keys keys) const { return ps::KeyPlan::Make(*client_->sharding(), keys); }
  // `then` runs if the call succeeds. It may fail only because the job is over.
  void Must(ps::TableCall call, Task then = {});
  uint64_t Submit(ps::TableCall call, std::function<void(const Status&)> completed);

  Ledger& ledger_;
  const Plan plan_;
  const bool synchronous_;
  cluster::Attendance attendance_;
  std::optional<ps::Worker> worker_;
  ps::Client* client_ = nullptr;
  rpc::Timer timer_;
  Ledger::Model pulled_;
  bool closed_ = false;
  bool done_ = false;
};

}  // namespace gradwire::sim
