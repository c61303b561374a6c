#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "scheduler/journal.h"
#include "scheduler/liveness.h"

namespace gradwire::scheduler {

// Decides who may join the job, and under which rank.
class Registrar {
 public:
  struct Listeners {
    std::function<void(NodeId)> admitted;
    // A new process has taken the rank of one that was thought to be alive.
    std::function<void(NodeId)> superseded;
    // A node that the job needs in order to start can never be admitted.
    std::function<void(const Status&)> cannot_start;
  };

  Registrar(rpc::Endpoint& endpoint, const Config& config, Journal& journal, Liveness& liveness,
            Listeners listeners)
      : endpoint_(endpoint),
        config_(config),
        journal_(journal),
        liveness_(liveness),
        listeners_(std::move(listeners)) {}

  void Register(const Inquiry& call, const fb::RegistrationT& registration);
  // No worker is admitted while any copy of the returned pointer exists.
  std::shared_ptr<void> HoldWorkers() const { return hold_; }

 private:
  struct Candidate {
    cluster::MemberRecord member;
    bool any_rank;
    Time first_seen;
  };

  Status Check(const fb::RegistrationT& registration) const;
  void LookForMark(const Inquiry& call, const Candidate& candidate, const std::string& mark);
  void Probe(const Inquiry& call, const Candidate& candidate);
  Result<NodeId> PickRank(const Candidate& candidate);
  Result<NodeId> PickRankInOrder(Role role, int number);
  // Returns a packed fb::Welcome, or an error. kUnavailable makes the node try again.
  Result<Buffer> Admit(Candidate candidate, net::Reach reach);
  Buffer Welcome(const cluster::MemberRecord& member) const;
  Status Evict(NodeId id, const Candidate& candidate);
  int PickGroup(NodeId id) const;
  void Respond(const Inquiry& call, const cluster::MemberRecord& member, Result<Buffer> result);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  Journal& journal_;
  cluster::View& view_ = journal_.view();
  Liveness& liveness_;
  const Listeners listeners_;
  std::map<uint64_t, Time> first_seen_;  // When each unadmitted incarnation first called.
  Time swept_;                           // When old entries were last removed from first_seen_.
  // The numeric node_ids of the nodes that wait in PickRankInOrder, until they are admitted.
  std::map<Role, std::set<int>> numbered_;
  const std::shared_ptr<void> hold_ = std::make_shared<bool>();
};

}  // namespace gradwire::scheduler
