#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>

#include "rpc/endpoint.h"
#include "scheduler/state.h"

namespace gradwire::scheduler {

// Decides which state a scheduler begins with. Settings cannot tell a restarted scheduler from that
// of a new job, but its callers can. A call from a process that the stored state lists means that
// the stored job still runs. New processes for the whole layout mean a new job, and so does any new
// process if the stored job had ended. Until the decision, callers are told to try again.
class Recovery {
 public:
  using Decided = std::function<void(Result<State>)>;

  // `stored` comes from Journal::Load. `decided` runs once, inside this call if there is nobody to
  // wait for. After start_timeout it gets an error. Given a state, it must construct the Scheduler,
  // which then serves the request that led to the decision.
  Recovery(rpc::Endpoint& endpoint, const Config& config, State stored, Decided decided);
  ~Recovery() { endpoint_.SetGate(nullptr); }

 private:
  // The new processes of one role that have asked to register.
  struct Newcomers {
    std::set<int> ranks;
    std::set<uint64_t> unranked;  // The incarnations of those that will take any rank.
  };

  Status OnRequest(const rpc::Origin& origin, const rpc::Message& request);
  // Returns whether the registration is of a node of the configured layout.
  bool CountNewcomer(uint64_t incarnation, const Buffer& registration);
  int Configured(Role role) const;
  int Arrived(Role role) const;
  std::string Describe() const;
  void StartAfresh();
  void Decide(Result<State> outcome);

  rpc::Endpoint& endpoint_;
  const Config& config_;
  State stored_;
  Decided decided_;           // Null once it has been called.
  std::set<uint64_t> known_;  // The incarnations that stored_ lists as running.
  std::map<Role, Newcomers> newcomers_ = {{Role::kServer, {}}, {Role::kWorker, {}}};
  bool open_ = false;  // The Scheduler exists, so every request is let through.
  rpc::Timer deadline_{endpoint_.loop()};
};

}  // namespace gradwire::scheduler
