#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/shard_file.h"
#include "gradwire/node.h"
#include "worker/workflow.h"

namespace gradwire::ps {

// A worker's part in a restore. The workers share the files between them and send the rows as
// ordinary writes, which is what makes any number of servers, partitions and replicas work. The
// rows go to a second set of tables, which the scheduler switches to once all the same workers have
// reported. If one has died or joined meanwhile, the scheduler has them begin again.
class Restore final : public Workflow {
 public:
  struct Options {
    std::string folder;
    int rank = 0;
    bool underway = false;  // See fb::Report::underway.
  };

  Restore(rpc::Endpoint& endpoint, Client& client, cluster::MeetingClient& meetings,
          Options options, Ended ended)
      : Workflow(client, meetings, std::move(ended)),
        endpoint_(endpoint),
        options_(std::move(options)) {}

  void Start();

 private:
  // This worker's share of one attempt. While a disk task runs, nothing else touches the share.
  struct Share {
    checkpoint::Checkpoint checkpoint;
    uint64_t step = 0;  // The worker goes on from this step, with `state`.
    StateParts state;
    size_t next_file = 0;
    size_t stride = 1;
    std::optional<checkpoint::ShardReader> reader;
  };

  void OnEnd() override;
  void Report(const Status& own);
  void OnMet(const fb::GatheredT& gathered);
  // Ends a repeated restore with the state on the servers. `failure` is the original's result.
  void ReadLiveState(const Status& failure);
  void Begin(const fb::ConclusionT& plan);
  static Status ReadOwnPart(Disk& disk, const fb::ConclusionT& plan, int rank, Share& share);
  void Prepare(uint64_t attempt);
  void Load(TableCall call);
  void Pump();
  // Returns no call after the last batch of the last file.
  static Result<std::optional<TableCall>> NextLoad(Disk& disk, Share& share,
                                                   const Sharding& sharding, uint64_t attempt);
  // Runs `work` in the background, and gives its result to `next` on the loop.
  void OnDisk(auto work, auto next);

  rpc::Endpoint& endpoint_;
  const Options options_;
  fb::ReportT report_;
  Buffer state_;  // It holds a packed fb::WorkerState.
  std::shared_ptr<Share> share_;
  Status error_;  // The first error of this attempt.
  int loads_ = 0;
  bool reading_ = false;
  bool read_all_ = false;
  bool paused_ = false;  // This restore has paused the client.
};

// Returns the saved rank that each worker continues: the one with its node_id, else its own rank,
// else one that nobody else continues. A rank past the saved ones stands for none.
std::vector<size_t> MatchWorkers(const std::vector<int>& ranks,
                                 const std::vector<std::string>& node_ids,
                                 const std::vector<std::string>& saved_ids);

}  // namespace gradwire::ps
