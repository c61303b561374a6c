#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/client.h"
#include "coordinator/checkpointer.h"
#include "coordinator/reconcile_steps.h"
#include "coordinator/restorer.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// Does, on the scheduler, the work on all partitions that a worker's death must not leave half
// done. It takes dropped workers out of the quorum, serves the workers' meetings, and lets a job
// end well only if its workers know of every step that failed.
class Coordinator {
 public:
  Coordinator(rpc::Endpoint& endpoint, const Config& config, scheduler::Scheduler& scheduler);

  void OnMembership(const std::shared_ptr<const cluster::Membership>& membership);
  Checkpointer& checkpointer() { return checkpointer_; }

 private:
  using Participants = Restorer::Participants;
  using Conclude = scheduler::Meetings::Conclude;

  void Host(const Participants& participants, const Conclude& conclude);
  void HostRestore(const Participants& participants, const Conclude& conclude);
  void HostSave(const Participants& participants, const Conclude& conclude);
  // `next` gets a conclusion with the participants' new steps, or with an error.
  void Raise(const Participants& participants, CatchUpWith scope, Conclude next);
  // `next` runs when every server group has all changes so far.
  void Merge(int rounds_left, Client::Completed next);
  void TakeOutDropped();
  void OnAllFinished();
  std::vector<fb::Departure> Gone() const;

  rpc::Endpoint& endpoint_;
  const Config& config_;
  scheduler::Scheduler& scheduler_;
  const cluster::View& view_;
  std::optional<Client> client_;  // It is set once the job has partitions.
  Checkpointer checkpointer_;
  Restorer restorer_;
  uint64_t reviewed_ = 0;  // The last version of the view that was searched for dropped workers.
  int hosting_ = 0;        // The number of meetings that are being served.
  std::vector<fb::Departure> dropped_;  // These workers have yet to be taken out of the quorum.
  bool taking_out_ = false;
  Task waiting_restore_;  // It is set only while taking_out_.
  bool checking_end_ = false;
};

}  // namespace gradwire::ps
