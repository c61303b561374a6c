#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "client/client.h"
#include "coordinator/checkpointer.h"
#include "coordinator/leveling.h"
#include "coordinator/restorer.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// Does on the scheduler what concerns all partitions at once, and must not be left half done by a
// worker's death: it takes dropped workers out, serves the workers' meetings, and lets a job end
// well only if its workers know of every step that failed.
class Coordinator {
 public:
  Coordinator(rpc::Endpoint& endpoint, const Config& config, scheduler::Scheduler& scheduler);

  void OnMembership(const std::shared_ptr<const cluster::Membership>& membership);
  Checkpointer& checkpointer() { return checkpointer_; }

 private:
  using Participants = std::vector<scheduler::Meetings::Participant>;
  using Conclude = scheduler::Meetings::Conclude;

  void Host(const Participants& participants, const Conclude& conclude);
  void HostSave(const Participants& participants, const Conclude& conclude);
  // `next` gets a conclusion with the participants' new steps, or with an error.
  void Raise(const Participants& participants, Leveling::Scope scope, Conclude next);
  // `next` runs when every server group has all changes so far.
  void Merge(int rounds_left, Client::Completed next);
  void TakeOutDropped();
  void OnAllFinished();
  std::vector<fb::Departure> Gone() const;

  rpc::Endpoint& endpoint_;
  const Config& config_;
  scheduler::Scheduler& scheduler_;
  const cluster::View& view_;
  std::optional<Client> client_;  // Once the job has partitions.
  Checkpointer checkpointer_;
  Restorer restorer_;
  uint64_t reviewed_ = 0;  // A version of the view.
  int hosting_ = 0;
  std::vector<fb::Departure> dropped_;  // Those that have yet to be taken out of the quorum.
  bool taking_out_ = false;
  Task waiting_restore_;  // Set only while taking_out_.
  bool checking_end_ = false;
};

}  // namespace gradwire::ps
