#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "cluster/meeting_client.h"
#include "cluster/scheduler_client.h"
#include "cluster/view.h"
#include "gradwire/node.h"
#include "net/host.h"
#include "node/exchange.h"
#include "node/lookups.h"
#include "node/messenger.h"
#include "node/routes.h"
#include "worker/worker.h"

namespace gradwire::internal {

inline constexpr const char* kSchedulerStopped = "the scheduler was told to stop";

// Who the loops of one role are; see runtime_launch.cc.
struct Services;

// What is behind a Node. It puts the layers together on their threads: the main loop for users'
// calls and handlers, the control loop for the scheduler's traffic, and a server's lanes. Loops
// reach each other only through Post.
class Runtime {
 public:
  // Nodes that are given one `network` share memory.
  static Result<std::unique_ptr<Node>> NewNode(Config config,
                                               std::shared_ptr<net::Network> network = {});
  static Runtime& Of(Node& node) { return *node.runtime_; }
  Runtime(const Config& config, std::shared_ptr<net::Network> network, bool shared);
  Runtime(const Runtime&) = delete;
  Runtime& operator=(const Runtime&) = delete;
  ~Runtime();

  // For users' threads.

  // The part of Start that does not wait for other nodes.
  Status Launch();
  Status Start();
  Status Finish(std::optional<Duration> timeout);
  Status Leave();
  void Abort(std::string_view reason);
  // Also stops the scheduler that it hosts, once that has ended the job. StopOwnNode does not.
  void Stop();
  void StopOwnNode();
  // This node if it is the scheduler, or else the one that it hosts, if any.
  Runtime* scheduler();
  // For a scheduler. It ends the job badly, unless that has ended.
  void AbortJob(const Status& cause);
  // Blocks while a failed job is being saved, and until its end if that is near.
  void AwaitLastSave();
  // `handled` says that the program has its own handler.
  void LogSignal(std::string_view name, bool handled);
  // Blocks until the job has saved to checkpoint_dir. It goes on, unless it had failed.
  void SaveForSignal();
  // For a scheduler: ends the job as a success, whether or not its nodes have finished.
  void EndQuietly();
  // Stops, and ends the threads.
  void Destroy();
  Status RegisterOptimizer(std::string name, UpdateRuleFactory factory);

  // Runs `work` as the main loop's owner. A forked child gets a refusal or an empty value instead.
  template <typename Work>
  auto Run(const Work& work) const {
    if (context.fork.in_child()) [[unlikely]] {
      using Value = decltype(work());
      if constexpr (std::is_constructible_v<Value, Status>) {
        return Value(ForkGuard::Refusal());
      } else {
        return Value();
      }
    }
    return main_->driver.Run(work);
  }
  RequestId AskAsync(cluster::Question question, CallOptions options = {});
  Result<Buffer> Ask(cluster::Question question);
  // A membership that has every worker, unless the job is not running or the wait is interrupted.
  // This may block even in a callback, since it needs only the control loop. Null in a forked
  // child.
  std::shared_ptr<const cluster::Membership> WholeMembership();

  // For the main loop's owner.

  // Fails unless the job has started and has not ended for this node.
  Status CheckRunning() const;
  const cluster::Membership& membership() const { return *membership_; }
  // A later membership will follow these members too.
  void Follow(const cluster::NodeSet& interest);
  // Points into the node, until the view changes.
  Result<const rpc::Peer*> FindPeer(NodeId id) const {
    return recent_peer_ != nullptr && recent_peer_->first == id ? &recent_peer_->second
                                                                : SearchPeers(id);
  }
  Result<const rpc::Peer*> FindPeer(const std::string& inbox) const;
  Result<ps::Client*> FindTables();
  // Once FindTables has succeeded.
  ps::Worker& worker() { return *worker_; }
  // `answered` runs on the main loop.
  cluster::Canceller Ask(cluster::Question question, cluster::SchedulerClient::Answered answered);

  Context context;
  // A peer in this process would read a Buffer after the call that sent it has completed.
  const bool shares_process;
  // Any thread may read these, and so may a forked child, which shares out its data by them.
  std::atomic<NodeId> own_id;
  std::atomic<int> own_group = 0;
  std::atomic<int> num_workers;  // As they last were while the job ran.
  std::atomic<int> num_servers;
  // These are the main loop's.
  std::optional<Operations> operations;
  std::optional<Messenger> messenger;
  std::optional<Exchange> exchange;
  std::optional<Lookups> lookups;
  std::vector<std::shared_ptr<std::function<void(const Event&)>>> event_listeners;
  Routes routes{*this};
  cluster::MeetingClient meetings{context.stats, [this](auto question, auto answered) {
                                    return Ask(std::move(question), std::move(answered));
                                  }};
  // How often a table's name had been dropped when this worker last opened it, and once it had last
  // dropped it.
  struct KnownDrops {
    uint32_t opened = 0;
    uint32_t dropped = 0;
  };
  std::map<uint64_t, KnownDrops> known_drops;
  int pending_saves = 0;  // Finish waits for them.
  NodeState state = NodeState::kStarting;

 private:
  // runtime_launch.cc
  Status CreateLoops(const std::shared_ptr<Runtime>& self);
  Result<std::optional<net::SocketAddress>> ResolveScheduler();
  Status CheckCheckpointDir();
  Status Listen();
  Status StartControl(const std::string& bind_host, cluster::MemberRecord self);
  void Distribute(const std::shared_ptr<const cluster::Membership>& membership);
  // On the control loop.
  void QuitControl(const Status& cause);
  cluster::SchedulerClient* scheduler_client() const;

  // runtime.cc
  Status JoinJob();
  Status CheckServersReachable();
  void OnMembership(std::shared_ptr<const cluster::Membership> membership);
  void UpdatePeers();
  Result<const rpc::Peer*> SearchPeers(NodeId id) const;
  Status EndTraining(Time deadline);
  Status AwaitEnd(Time deadline);
  // `outcome` or, if that is good, the failure of a write that the program has not heard of.
  Status OrLostWrite(const Status& outcome);

  std::unique_ptr<LoopThread> main_;
  std::unique_ptr<LoopThread> control_;
  std::vector<std::unique_ptr<LoopThread>> lanes_;
  std::shared_ptr<Services> services_;
  std::unique_ptr<Node> hosted_scheduler_;
  Address scheduler_address_;
  std::string mark_;  // A server's file in checkpoint_dir, until it has registered.

  std::mutex start_mutex_;  // Guards these three until they are set.
  store::OptimizerRegistry optimizers_;
  std::optional<Status> launched_;
  std::optional<Status> started_;

  // The main loop's.
  std::shared_ptr<const cluster::Membership> membership_;
  std::map<NodeId, rpc::Peer> peers_;
  mutable const std::pair<const NodeId, rpc::Peer>* recent_peer_ = nullptr;
  std::optional<ps::Worker> worker_;
  bool finishing_ = false;
};

}  // namespace gradwire::internal
