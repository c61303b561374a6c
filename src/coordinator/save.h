#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "checkpoint/manifest.h"
#include "client/client.h"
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
    // The workers wait in a Save. Any other must not bury a trained model under one that is not.
    bool requested = false;
    Task captured;
    std::function<void(Duration, Task)> after;  // Runs a task later, on the scheduler's loop.
    // The checkpoint's own folder, or "" if there was nothing to save. kUnavailable means that a
    // failover came between, and another attempt may work. An error may stand for the failed steps
    // below `reported_steps`.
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
  using Sink = Status (Save::*)(uint32_t partition, const Buffer& reply);

  void Merge();
  void TakeCapture();
  void MakeDraft();
  void WriteFiles();
  void Commit();
  Status OnClocks(uint32_t partition, const Buffer& reply);
  Status OnCaptured(uint32_t partition, const Buffer& reply);
  void ReviewFailedSteps(const fb::ClocksT& clocks);
  Status ListTables();
  Status WriteWorkerFiles(Disk& disk);
  Status OnWritten(uint32_t partition, const Buffer& reply);

  TableCall ToAll(OpKind kind, const Buffer& payload = {}) const;
  void Call(TableCall call, Sink sink, Stage next);
  void OnDisk(std::function<Status()> work, Stage next);
  void OnDiskFailed(const Status& cause);
  void ReportFailure() { options_.ended(failure_, 0); }
  void Succeed() { End(draft_); }
  void End(Result<std::string> result);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Client& client_;
  const scheduler::State& state_;
  const cluster::Layout layout_;
  const Options options_;

  fb::ClocksT clocks_;
  std::map<std::string, fb::TableImageT> tables_;  // By spec.
  std::map<int, StateParts> parts_;                // The named ones, by rank.
  std::set<uint64_t> restores_;                    // That the partitions were last switched by.
  bool trained_ = false;
  std::set<uint64_t> failed_steps_;
  Status step_failure_;  // Why one of those forbids this save.
  std::string draft_;
  checkpoint::Manifest manifest_;
  Time look_until_ = kNever;  // How long the commit waits to see the servers' files.
  Status failure_;            // Set while the draft is being freed.
};

}  // namespace gradwire::ps
