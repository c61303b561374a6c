#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "calls/job_link.h"
#include "worker/worker.h"

namespace gradwire::internal {

// How an operation treats lost writes, which are those that fail while nobody waits for them.
enum class Effect : uint8_t {
  kNone,       // Lost writes do not hold the operation up, as with a read.
  kWrite,      // It may become a lost write, and it is refused if there has been one.
  kOverwrite,  // It is a write that a restarted worker leaves out if its rank has already made it.
  kStep,  // It goes ahead after a lost write, or other workers would wait, and then reports it.
};

// Takes a worker's table calls, steps, saves and restores from a user's thread to the ps::Worker on
// the main loop. On any other node these calls fail. gradwire/node.h states their contracts.
class Training {
 public:
  // These run on the caller's thread, so that sorting and copying rows holds up nobody else.
  using MakeCall = std::function<ps::TableCall(const ps::Sharding&)>;
  using MakeCalls = std::function<Result<ps::TableCalls>(const ps::Sharding&)>;
  using Meeting = cluster::Canceller (ps::Worker::*)(uint64_t site, ps::Workflow::Ended);

  Training(JobLink& job, bool shares_process) : job_(job), shares_process_(shares_process) {}

  JobLink& job() const { return job_; }
  // Returns whether a server may be in this process, and so may read a Buffer after its call's end.
  bool shares_process() const { return shares_process_; }

  Result<std::shared_ptr<const ps::Sharding>> CurrentSharding();
  // Submits the calls in order, once there is room, as one operation that ends when all have ended.
  RequestId Submit(Effect effect, CallOptions options, const MakeCalls& make);
  // These two block. Collect gives each partition's reply.
  Status Run(Effect effect, const MakeCall& make);
  Result<std::map<uint32_t, Buffer>> Collect(Effect effect, const MakeCall& make);

  RequestId StepAsync(const Buffer& state, CallOptions options);
  Status SetStateParts(const StateParts& parts, StateFrom from);
  Result<double> GradientNorm(double order, double extra);
  Status Meet(Meeting meeting, CallSite site);
  Result<Buffer> Save(const std::string& folder, const Buffer& state, SaveMode mode);
  RequestId SaveAsync(const std::string& folder, const Buffer& state, CallOptions options,
                      SaveMode mode);
  Result<Restored> Restore(const std::string& folder);
  Result<WarmStarted> WarmStart(const std::string& folder,
                                const std::optional<TableSources>& tables);
  // Takes a restarted or late worker's place in the steps. Start calls this.
  Status Rejoin();
  // Refuses new calls, ends an open step, and waits for the calls and saves that are pending.
  Status End(Time deadline);

  // These two are for the main loop's owner.
  void OnMembership();
  void Close(const Status& cause);

 private:
  Status CheckUsable() const;
  // Returns the id of the first call. The others' ids follow it.
  uint64_t SubmitToClient(const OperationPtr& operation, ps::TableCalls calls,
                          std::optional<Duration> timeout, bool steps);
  // Blocks until the workflow that `start` begins has ended.
  Result<Buffer> RunWorkflow(const std::function<cluster::Canceller(ps::Workflow::Ended)>& start);
  ps::Worker::SaveOptions SaveOptionsFor(const std::string& folder, const Buffer& state,
                                         SaveMode mode);

  JobLink& job_;
  Operations& operations_ = job_.operations();
  const bool shares_process_;
  std::optional<ps::Worker> worker_;  // A worker has one once a job with servers has started.
  int pending_saves_ = 0;
  bool ending_ = false;
};

// Reads a reply that must be an array of `count` numbers.
template <typename Number>
Result<std::span<const Number>> NumbersIn(const Buffer& reply, size_t count) {
  if (reply.size() == count * sizeof(Number)) return reply.as<Number>();
  return Status(Code::kInternal, "a reply has the wrong size");
}

template <typename... Calls>
ps::TableCalls ListOf(Calls... calls) {
  ps::TableCalls list;
  list.reserve(sizeof...(calls));
  (list.push_back(std::move(calls)), ...);
  return list;
}

}  // namespace gradwire::internal
