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
// of a new job, but its callers can. A call from a process that the stored state counts on means
// that its job still runs. New processes for the whole layout mean that it does not, and so does
// any new process if that job had ended. Until it is decided, callers are told to try again.
class Recovery {
 public:
  using Decided = std::function<void(Result<State>)>;

  // `stored` comes from Journal::Load. `decided` runs once, and inside this call if there is nobody
  // to wait for. It gets an error after start_timeout. Otherwise it must make the Scheduler, which
  // then serves the call that decided.
  Recovery(rpc::Endpoint& endpoint, const Config& config, State stored, Decided decided);
  Recovery(const Recovery&) = delete;
  Recovery& operator=(const Recovery&) = delete;
  ~Recovery() { endpoint_.SetGate(nullptr); }

 private:
  // The new processes of one role that have asked to register.
  struct Newcomers {
    std::set<int> ranks;
    std::set<uint64_t> unranked;  // By incarnation.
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
  Decided decided_;
  std::set<uint64_t> known_;  // The incarnations that `stored_` takes to be running.
  std::map<Role, Newcomers> newcomers_;
  bool open_ = false;  // There is a scheduler, so every request passes.
  rpc::Timer deadline_;
};

}  // namespace gradwire::scheduler
