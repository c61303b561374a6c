#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/backup.h"
#include "server/primary.h"
#include "server/upkeep.h"

namespace gradwire::ps {

// One of a server's table threads: it holds some partitions' copies, and serves their requests.
class Lane {
 public:
  // The context needs no membership or page pool yet.
  Lane(LaneContext context, int index);

  void OnMembership(std::shared_ptr<const cluster::Membership> membership);
  // Null unless this lane has a copy of that partition.
  Replica* Find(uint32_t partition);

 private:
  struct Copy {
    Copy(LaneContext& lane, uint32_t partition, uint64_t ticket)
        : replica{partition, ticket}, backup(lane, replica) {}

    Replica replica;
    Backup backup;
    std::optional<Primary> primary;
  };

  void Place(uint32_t partition);
  void DisconnectGone(const cluster::View& before);
  Copy* CopyOf(uint32_t partition) {
    return partition < copies_.size() ? copies_[partition].get() : nullptr;
  }
  void OnTableRequest(const rpc::Origin& origin, const rpc::Message& request);
  Result<rpc::Message> OnAppends(const rpc::Message& message);
  Result<rpc::Message> OnReplication(const rpc::Message& message);
  // Calls run(index, found rows) for each operation in turn. Pulls and pushes go in batches, and
  // all the keys of a batch are looked up before any of it runs.
  void RunInBatches(std::span<const Op> ops, const auto& run);
  // Whether every StepAhead among `ops` may be taken.
  bool MayStepAhead(std::span<const Op> ops);
  // Returns the copy that a primary's message is for, unless that primary has been replaced.
  Result<Copy*> BackupFor(uint32_t partition, uint64_t ticket, uint32_t epoch);
  void Tick();
  void WhileMemoryLasts(const auto& work);

  LaneContext context_;
  const int index_;
  const Status not_primary_{kRetry, "it is not the partition's primary"};
  std::vector<std::unique_ptr<Copy>> copies_;  // By partition; null where the lane has no copy.
  store::RowFinder finder_;
  store::RecentRows recent_;
  // The first partition whose writes wait for a backup, and what that backup has acknowledged.
  std::pair<uint32_t, uint64_t> stall_;
  std::optional<LongWait> stall_wait_;
  bool out_of_memory_ = false;
  Upkeep upkeep_;
  rpc::Timer tick_timer_;
};

}  // namespace gradwire::ps
