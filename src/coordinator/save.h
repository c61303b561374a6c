#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "checkpoint/manifest.h"
#include "client/client.h"
#include "coordinator/chains.h"
#include "gradwire/node.h"
#include "scheduler/state.h"

namespace gradwire::ps {

// One attempt at a checkpoint, on the scheduler. It holds every partition's steps, has them all
// capture the latest step that any had reached, has the files written, and commits the manifest.
// It needs nothing from the workers, which may already be dead.
class Save : public std::enable_shared_from_this<Save> {
 public:
  struct Options {
    uint64_t number = 0;
    std::string folder;
    Chains& chains;
    bool incremental = false;  // Only the changes are written, if that is possible and worth it.
    // The workers asked for this save. Any other is skipped if no push has been applied.
    bool requested = false;
    Task captured;                              // It runs once the checkpoint's contents are fixed.
    std::function<void(Duration, Task)> after;  // Runs a task later, on the scheduler's loop.
    // This gets the checkpoint's own folder, or "" if there was nothing to save. kUnavailable means
    // that a failover interrupted the save, so another attempt may work. An error also reports the
    // failed steps below `reported_steps`.
    std::function<void(Result<std::string>, uint64_t reported_steps)> ended;
  };

  Save(rpc::Endpoint& endpoint, const Config& config, Client& client, const scheduler::State& state,
       Options options)
      : endpoint_(endpoint),
        config_(config),
        client_(client),
        state_(state),
        layout_(state.view.layout),
        options_(std::move(options)) {}

  void Start();

 private:
  using Stage = void (Save::*)();

  // These are the stages, in the order in which they run.
  void Merge();
  void TakeCapture();
  void MakeDraft();
  void WriteFiles();
  void Commit();

  Status OnCaptured(const Buffer& reply);
  void ReviewFailedSteps(const fb::ClocksT& clocks);
  Status ListTables();
  Status WriteWorkerFiles(Disk& disk);
  Status OnWritten(uint32_t partition, const Buffer& reply);

  void Submit(TableCall call, Stage next);
  void OnDisk(std::function<Status(Disk&)> work, Task next);
  void OnDiskFailed(const Status& cause);
  void End(Result<std::string> result);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Client& client_;
  const scheduler::State& state_;
  const cluster::Layout layout_;
  const Options options_;

  const std::shared_ptr<fb::ClocksT> clocks_ = std::make_shared<fb::ClocksT>();
  std::map<std::string, fb::TableImageT> tables_;  // The key is the table's spec, as JSON.
  std::map<int, StateParts> parts_;                // The named parts of each rank's state.
  std::set<uint64_t> restores_;  // Each partition's last restore. They must all be the same.
  bool updated_ = false;
  Chains::Sizes sizes_;
  std::set<uint64_t> failed_steps_;
  Status step_failure_;  // It is an error if one of failed_steps_ forbids this save.
  std::string draft_;
  checkpoint::Manifest manifest_;
  Time look_until_ = kNever;  // Until then the commit waits to see the servers' files.
};

}  // namespace gradwire::ps
