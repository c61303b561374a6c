#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>

#include "scheduler/journal.h"
#include "scheduler/liveness.h"

namespace gradwire::scheduler {

// Decides who may join the job, and under which rank.
class Registrar {
 public:
  struct Listeners {
    std::function<void(NodeId)> admitted;
    // A new process has come in the place of one that was thought alive.
    std::function<void(NodeId)> superseded;
    // A node that the job needs in order to start can never be reached.
    std::function<void(const Status&)> unreachable;
  };

  Registrar(rpc::Endpoint& endpoint, const Config& config, Journal& journal, Liveness& liveness,
            Listeners listeners)
      : endpoint_(endpoint),
        config_(config),
        journal_(journal),
        view_(journal.view()),
        liveness_(liveness),
        listeners_(std::move(listeners)) {}

  void Register(const Call& call, const fb::RegistrationT& registration);
  // No worker is admitted while a copy of the result exists.
  std::shared_ptr<void> HoldWorkers() const { return hold_; }

 private:
  struct Candidate {
    cluster::MemberRecord member;
    bool any_rank;
    Time first_seen;
  };

  Status Check(const fb::RegistrationT& registration) const;
  Result<NodeId> PickRank(const Candidate& candidate) const;
  // Unavailable asks the node to try again.
  Result<Buffer> Admit(Candidate candidate, transport::Reach reach);
  Buffer Welcome(const cluster::MemberRecord& member) const;
  Status Evict(NodeId id, const Candidate& candidate);
  int PickGroup(NodeId id) const;
  void Respond(const Call& call, const cluster::MemberRecord& member, Result<Buffer> result);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Journal& journal_;
  cluster::View& view_;
  Liveness& liveness_;
  const Listeners listeners_;
  std::map<uint64_t, Time> first_seen_;  // By incarnation, of those not admitted.
  Time swept_;
  const std::shared_ptr<void> hold_ = std::make_shared<bool>();
};

}  // namespace gradwire::scheduler
