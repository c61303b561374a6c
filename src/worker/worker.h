#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "client/client.h"
#include "cluster/meeting_client.h"
#include "gradwire/node.h"
#include "worker/restore.h"

namespace gradwire::ps {

// What a worker does together with the rest of its job: it takes its place after a restart, aligns,
// merges, saves and restores. The scheduler does the part of these that must not be left half done,
// so a worker may die at any point. No callback runs inside the call that takes it.
class Worker {
 public:
  struct SaveOptions {
    std::string folder;
    Buffer state;
    bool incremental = false;
    // This runs once the earlier calls have completed. Its error fails the save for all workers.
    std::function<Status()> check;
    // If this is set, it runs once the checkpoint's contents are fixed, and the worker may go on.
    Task fixed;
    std::optional<Duration> timeout;  // It limits the wait for the files after that point.
  };

  // `membership` must be that of a job that has started.
  Worker(rpc::Endpoint& endpoint, const Config& config, cluster::MeetingClient& meetings,
         const std::shared_ptr<const cluster::Membership>& membership);

  Client& client() { return client_; }
  static TableCall StateCall(const Sharding& sharding, const StateParts& parts, StateFrom from);
  // Returns a call that sets `state`, unless that is empty, and then a Step.
  static TableCalls StepCalls(const Sharding& sharding, const Buffer& state);
  // Submits a Step if writes were staged after the last one. Otherwise `completed` never runs.
  void EndOpenStep(Client::Completed completed);

  // Puts a restarted or late worker in the quorum, at the first step that its rank has not sealed.
  // If the rank was in an Align, the worker completes that Align first.
  cluster::Canceller Rejoin(Workflow::Ended ended);
  // See fb::Arrival for `site`.
  cluster::Canceller Align(uint64_t site, Workflow::Ended ended);
  cluster::Canceller MergeGroups(uint64_t site, Workflow::Ended ended);
  // Ends with the checkpoint's own folder.
  cluster::Canceller Save(const SaveOptions& options, Workflow::Ended ended);
  // Ends with this worker's state, for UnpackState.
  cluster::Canceller Restore(std::string folder, Workflow::Ended ended);
  // Ends with a saved worker's state, and fills in warm->result.
  cluster::Canceller WarmStart(std::string folder, std::shared_ptr<ps::Restore::Warm> warm,
                               Workflow::Ended ended);

 private:
  std::shared_ptr<Workflow> NewWorkflow(Workflow::Ended ended, uint64_t site = 0);
  void IdleAndMeet(const std::shared_ptr<Workflow>& workflow, const Task& next);
  void MeetToSave(const std::shared_ptr<Workflow>& workflow, const SaveOptions& options);
  // Adopts the step and the failed steps that a meeting reports, and returns the meeting's error.
  Status Accept(const fb::GatheredT& gathered);

  rpc::Endpoint& endpoint_;
  cluster::MeetingClient& meetings_;
  const int rank_;
  const int group_;
  const bool readmitted_;
  const cluster::Layout layout_;
  Client client_;
  bool underway_ = false;  // The job had begun to train when this worker rejoined it.
};

}  // namespace gradwire::ps
