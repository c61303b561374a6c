#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "worker/share.h"
#include "worker/workflow.h"

namespace gradwire::ps {

// A worker's part in a restore. The workers share the files between them and send the rows as
// ordinary writes, which is what makes any number of servers, partitions and replicas work. The
// rows go to a second set of tables, which the scheduler switches to once all the same workers have
// reported. If one has died or joined meanwhile, the scheduler has them begin again.
// A warm start goes the same way, except that the new rows are laid over the open tables.
class Restore final : public Workflow {
 public:
  struct Warm {
    std::optional<TableSources> tables;
    std::string subject;  // It is equal for workers that ask for the same.
    WarmStarted result;   // This is set, apart from its `parts`, when the workflow ends well.
  };
  struct Options {
    std::string folder;
    int rank = 0;
    bool underway = false;       // See fb::Report::underway.
    std::shared_ptr<Warm> warm;  // It is null in a restore.
  };

  Restore(rpc::Endpoint& endpoint, Client& client, cluster::MeetingClient& meetings,
          Options options, Ended ended)
      : Workflow(client, meetings, std::move(ended)),
        endpoint_(endpoint),
        options_(std::move(options)) {}

  void Start();

 private:
  void OnEnd() override;
  void Report(const Status& own);
  void OnMet(const fb::GatheredT& gathered);
  // Ends a repeated restore with the state on the servers. `failure` is the original's result.
  void ReadLiveState(const Status& failure);
  void EndWarmStart(const fb::ConclusionT& conclusion, bool repeated);
  void Begin(const fb::ConclusionT& plan);
  void PlanWarmStart();
  void Prepare();
  void Load(TableCall call);
  void Pump();
  // Runs `work` in the background, and gives its result to `next` on the loop.
  void OnDisk(auto work, auto next);

  rpc::Endpoint& endpoint_;
  const Options options_;
  fb::ReportT report_;
  Buffer state_;                  // It holds a packed fb::WorkerState.
  std::shared_ptr<Share> share_;  // While a disk task runs, nothing else touches it.
  Status error_;                  // The first error of this attempt.
  int loads_ = 0;
  bool reading_ = false;
  bool read_all_ = false;
  bool paused_ = false;  // This restore has paused the client.
};

}  // namespace gradwire::ps
