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
// rows go to a second set of tables, which the scheduler switches to once the same workers have all
// come back. If one has died or joined meanwhile, the scheduler has them begin again.
class Restore final : public Workflow {
 public:
  struct Options {
    std::string folder;
    int rank = 0;
    bool underway = false;  // As in fb::Workflow.
  };

  Restore(rpc::Endpoint& endpoint, Client& client, cluster::MeetingClient& meetings,
          Options options, Ended ended);

  void Start();

 private:
  // The files of one attempt. Only a background task touches these while it runs.
  struct Share {
    checkpoint::Checkpoint checkpoint;
    uint64_t step = 0;  // This and `state` are what this worker goes on from.
    StateParts state;
    size_t next_file = 0;
    size_t stride = 1;
    std::optional<checkpoint::ShardReader> reader;
  };

  void OnEnd() override;
  void Report(const Status& own);
  void OnMet(const fb::GatheredT& gathered);
  void ReadLiveState(const Status& failure);  // That of the job's own restore.
  void Begin(const fb::ConclusionT& plan);
  static Status ReadOwnPart(Disk& disk, const fb::ConclusionT& plan, int rank, Share& share);
  void Prepare(uint64_t attempt);
  void Load(TableCall call);
  void Pump();
  // Nothing after the last batch of the last file.
  static Result<std::optional<TableCall>> NextLoad(Disk& disk, Share& share,
                                                   const Sharding& sharding, uint64_t attempt);
  void OnDisk(std::function<Status(Disk&)> work, std::function<void(const Status&)> next);

  rpc::Endpoint& endpoint_;
  const Options options_;
  fb::ReportT report_;
  Buffer state_;  // A packed fb::WorkerState.
  std::shared_ptr<Share> share_;
  Status error_;  // The first of this attempt.
  int loads_ = 0;
  bool reading_ = false;
  bool read_all_ = false;
  bool paused_ = false;  // The client is, by this restore.
};

// Which saved worker each of these continues: the one with its node_id, else the one of its rank,
// else one that nobody else continues. A rank past the saved ones stands for none.
std::vector<size_t> MatchWorkers(const std::vector<int>& ranks,
                                 const std::vector<std::string>& node_ids,
                                 const std::vector<std::string>& saved_ids);

}  // namespace gradwire::ps
