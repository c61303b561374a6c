#pragma once

#include <optional>
#include <string>
#include <vector>

#include "gradwire/call_site.h"
#include "sim/future.h"
#include "sim/nodes.h"
#include "worker/worker.h"

namespace gradwire::sim {

using Keys = std::vector<uint64_t>;
using Floats = std::vector<float>;

// Returns the values in the reply to a pull.
Floats FloatsOf(const Future& pull);

// Gives `pulled` the values of `keys`, which for a dense table are places in it.
void SubmitPull(ps::Client& client, const store::Spec& spec, const Keys& keys,
                std::function<void(const Result<Floats>&)> pulled);

// The real ps::Worker, behind calls that mean what those of a Node and its tables do. The keys of a
// dense table are places in it, and a push is zero everywhere else.
class WorkerProcess final : public MemberProcess {
 public:
  // How the caller of a write gives up on it.
  struct Impatience {
    std::optional<Duration> timeout;
    bool cancels = false;  // The caller cancels the write at once.
  };
  struct BackgroundSave {
    Future fixed;
    Future written;
  };

  WorkerProcess(Simulation& simulation, Network& network, const Config& config);
  ~WorkerProcess() override { Silence(); }

  int rank() const { return *config_.rank; }
  // The other calls may be made once this future has succeeded.
  const Future& started() const { return started_; }
  uint64_t steps() { return client().step(); }
  int pending_calls() const { return thread_.pending; }
  bool stopped() const { return thread_.stopped; }
  bool finished() const { return finished_; }

  Future Open(const store::Spec& spec);
  Future Pull(const store::Spec& spec, const Keys& keys);
  Future Push(const store::Spec& spec, const Keys& keys, const Floats& gradients) {
    return Write(ps::ops::Push{}, spec, keys, gradients, {});
  }
  Future Write(ps::ops::Kind kind, const store::Spec& spec, const Keys& keys, const Floats& values,
               const Impatience& impatience);
  Future Step(const std::string& state = "");
  Future Align();
  Future MergeGroups();
  Future Save(const std::string& folder, const std::string& state = "", bool incremental = false);
  BackgroundSave SaveAsync(const std::string& folder, const std::string& state = "",
                           bool incremental = false);
  Future Restore(const std::string& folder);
  Future Barrier(const std::string& name) {
    return Gather(name, "", /*brief=*/true, CallSite(name));
  }
  // The reply has each value, with a space after it.
  Future AllGather(const std::string& name, const std::string& value,
                   CallSite site = CallSite("")) {
    return Gather(name, value, /*brief=*/false, site);
  }
  // The program computes for this long. Only one computation may be pending.
  Future Compute(Duration length);
  void Finish();

 private:
  void OnMembership(const std::shared_ptr<const cluster::Membership>& membership);
  ps::Client& client() { return worker_->client(); }
  const ps::Sharding& sharding() { return *client().sharding(); }
  Future Gather(const std::string& name, const std::string& value, bool brief, CallSite site);
  // Completes `future`, and marks that in the simulation's digest.
  ps::Workflow::Ended Settler(const Future& future);

  UserThread thread_;
  const Future started_;
  cluster::MeetingClient meetings_;
  std::optional<ps::Worker> worker_;
  rpc::Timer timer_;
  bool finished_ = false;
};

}  // namespace gradwire::sim
