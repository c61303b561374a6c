#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/call_site.h"
#include "gradwire/cluster.h"
#include "gradwire/config.h"
#include "gradwire/message.h"
#include "gradwire/node_id.h"
#include "gradwire/optimizer.h"
#include "gradwire/status.h"
#include "gradwire/warm_start.h"

namespace gradwire {

namespace internal {
class Runtime;
}

// Who meets at a barrier or an all-gather. Nodes that have finished or left are not waited for. A
// restarted or late node passes, with the same answer, those that the job has behind it.
struct Collective {
  std::string name = "default";
  std::optional<Role> role;         // Default: the caller's role.
  std::optional<int> group;         // Only this group of that role.
  bool everyone = false;            // Workers and servers both, whatever `role` says.
  std::optional<Duration> timeout;  // Default: for as long as the others are alive.
};

struct RouteOptions {
  bool replace = false;  // Take the id over even if a live node holds it with another address.
};

// What a worker keeps in checkpoints beside the `state` of its steps, by name.
using StateParts = std::map<std::string, Buffer>;
enum class StateFrom : uint8_t { kNow, kEndOfStep };

// An incremental save writes only the rows that have changed or gone since the job's last save to
// that folder. It is made whole instead if there was none, or if that would cost less.
enum class SaveMode : uint8_t { kWhole, kIncremental };

struct TableInfo {
  std::string name;
  bool dense = false;
  uint64_t floats = 0;    // In a row of a sparse table, or in the whole of a dense one.
  bool restored = false;  // The job's last restore brought it.
  bool imported = false;  // It was restored from an import, which has only values.
};

struct Restored {
  uint64_t step = 0;  // The steps that this worker has ended.
  // What the worker of this node_id, or else of this rank, saved; empty if there was none.
  Buffer state;
  StateParts parts;  // That worker's or, if it had none, those of the first worker that had some.
};

// One member of a job: the scheduler, a server or a worker.
//
// Every method may be called from any thread. Handlers, callbacks and event listeners run one at a
// time, with no lock held, on the node's own thread or on one that is blocked in this node. They
// may start calls but not block on them: that returns kFailedPrecondition. While one runs, the node
// handles no other message, so hand long work to another thread.
//
// An asynchronous call returns at once, unless `queue_bytes` are already pending for its peer; then
// it first waits for room, or in a handler or callback gives kResourceExhausted. Every call
// completes exactly once, and an asynchronous one reports any error through its id and callback.
// Names are copied and Buffers are shared, so no argument has to outlive the call that takes it.
//
// Calls give kFailedPrecondition before Start. Once the job has failed they give its cause.
//
// In the child of a fork, calls fail with kFailedPrecondition and run no callback, and Stop, Abort
// and the destructor do nothing. The id, the group and the numbers of nodes can still be read.
class Node {
 public:
  // Checks the settings and the secret. Uses no network until Start.
  static Result<std::unique_ptr<Node>> Create(Config config);
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;
  ~Node();  // Calls Stop. Not from one of this node's own handlers, callbacks or listeners.

  // Life cycle. Each of these may be called again.

  // Blocks until every node of the job has registered, for at most `start_timeout`. A node that
  // does not fit the job is refused with the reason. A failure is final: make a new node.
  Status Start();
  // Completes pending table calls and saves, then blocks until every worker and server has called
  // this. A server serves and the scheduler schedules until then. Fails if the job does, or if a
  // write has failed that nobody waited for. After kDeadlineExceeded the node stays open.
  Status Finish(std::optional<Duration> timeout = {});
  // Closes this node, and fails its pending calls. Before Finish, the job takes it as a death.
  void Stop();
  // Ends the whole job with `reason`, which every node's calls then report.
  void Abort(std::string_view reason);
  // Leaves a job that goes on. A worker leaves the quorum. A server first hands over its
  // partitions. The scheduler, or a server that nobody can replace, ends the job instead, after a
  // save to `checkpoint_dir` if that is set.
  Status Leave();

  // Identity. The rank and the address are known once Start has returned.

  NodeId id() const;
  Role role() const { return id().role; }
  int rank() const { return id().rank; }
  int group() const;  // This node's worker group or server group.
  std::string address() const;
  int num_workers() const;  // Those that are part of the job now.
  int num_servers() const;
  std::vector<std::string> Hosts(Role role) const;  // Names by rank. May wait for the scheduler.
  NodeState state() const;
  ClusterState cluster_state() const;
  const Config& config() const;
  Counters counters() const;

  // Messages. Each is attempted once. Those up to 1 MiB reach one node in the order sent. A call
  // gives kNotFound for an unknown node or handler, kUnavailable if the peer is lost,
  // kDeadlineExceeded, or what the handler passed to Request::Fail.

  // Sets or replaces the handler for messages called `name`. Set it before Start to miss none.
  void Handle(std::string name, Handler handler);
  RequestId SendMessageAsync(NodeId target, std::string_view name, Buffer payload,
                             CallOptions options = {});
  // The call fails with the first target that does.
  RequestId SendMessageAsync(std::vector<Message> messages, std::string_view name,
                             CallOptions options = {});
  // Waits for the route within the same time limit.
  RequestId SendMessageAsync(const ActorId& actor, std::string_view name, Buffer payload,
                             CallOptions options = {});
  // To every node of the role, this one included. The replies are in the order of the ranks.
  RequestId BroadcastAsync(Role role, std::string_view name, const Buffer& payload,
                           CallOptions options = {});
  Result<Buffer> SendMessageSync(NodeId target, std::string_view name, Buffer payload,
                                 CallOptions options = {});
  Result<Buffer> SendMessageSync(const ActorId& actor, std::string_view name, Buffer payload,
                                 CallOptions options = {});

  // Ordered exchange: the n-th receive from a peer gets that peer's n-th send to this node as its
  // one reply, even if the data came first. A receive that fails gives up its place.
  RequestId SendAsync(NodeId peer, Buffer payload, CallOptions options = {});
  RequestId ReceiveAsync(NodeId peer, CallOptions options = {});

  // Blocks until the call has completed, and may be repeated. An id that this node did not issue
  // gives kNotFound.
  Result<Replies> Wait(const RequestId& id);
  // Whether the call has completed, after waiting at most `timeout` for that.
  bool WaitFor(const RequestId& id, Duration timeout);
  // Completes the call with kCancelled, unless it has completed. Its receivers may still act on it.
  void Cancel(const RequestId& id);

  // The scheduler's services, for workers and servers. They block, take effect once, and outlast a
  // restart of the scheduler. Keys and barriers under "gradwire/" are the library's.

  // After kDeadlineExceeded, which names the absent, this node no longer counts as having come.
  Status Barrier(const Collective& collective = {},
                 CallSite site = std::source_location::current());
  // Every participant's value, servers before workers, by rank.
  Result<std::vector<Buffer>> AllGather(const Buffer& value, const Collective& collective = {},
                                        CallSite site = std::source_location::current());

  Status PutMetadata(std::string_view key, const Buffer& value);
  Result<Buffer> GetMetadata(std::string_view key);  // kNotFound if absent.
  Status DeleteMetadata(std::string_view key);       // Likewise.

  // Maps `actor` to `address`, or to this node if that is empty, for as long as this node lives.
  // Gives kAlreadyExists if a live node holds it with another address.
  Status RegisterRoute(std::string_view actor, std::string_view address = {},
                       RouteOptions options = {});
  // Returns the address the moment that the route exists, or else kDeadlineExceeded.
  Result<std::string> LookupRoute(std::string_view actor,
                                  Duration timeout = std::chrono::minutes(5));
  Status DeleteRoute(std::string_view actor);

  // Adds a listener for as long as the node lives. Add it before Start to miss no event.
  void OnEvent(std::function<void(const Event&)> listener);
  // Delivers a kUser event to every node, this one included.
  Status BroadcastEvent(std::string_view name, const Buffer& payload = {});

  // Training, for workers. Tables are in table.h.

  // Ends this worker's step on every table, once its earlier table calls have completed. It does
  // not wait for other workers: the next pull does, as far as its table's consistency asks.
  // `state`, such as a data cursor, goes into checkpoints taken after this step. The step is ended
  // even if the call reports an earlier step or write that failed.
  Status Step(const Buffer& state = {});
  RequestId StepAsync(const Buffer& state = {}, CallOptions options = {});
  // How many steps this rank has ended, counting those before a restart or a restore.
  uint64_t steps() const;
  // Replaces these parts of this worker's state at one stroke; an empty Buffer removes one. A name
  // is printable ASCII, and the empty one stands for `state`. Parts that change with a step are set
  // from kEndOfStep just before it.
  Status SetStateParts(const StateParts& parts, StateFrom from);
  // The norm of the update that synchronous tables would get from the gradients offered since the
  // last such call, with each worker's `extra` as one more element. It waits until each worker of
  // the group has called it as often in this step, or has ended the step; then its pushes count.
  // `order` is above 0, and may be infinite.
  Result<double> GradientNorm(double order = 2, double extra = 0);
  // The job's tables, whoever opened or restored them.
  Result<std::vector<TableInfo>> Tables();
  // Removes a table with its rows and options, so that the name is free; kNotFound if there is
  // none. Its handles then fail on every worker. One worker may call this, or all: each drops the
  // table that it last opened, and leaves alone one that has been made since. So does a restarted
  // worker that repeats the call. It needs a single server group.
  Status DropTable(std::string_view name);
  // The failure of a write whose id was dropped without a Wait, which the next write or Step would
  // otherwise report. Does not block.
  Status CheckWrites();
  // Called by all workers, when they have taken different numbers of steps. Those that are behind
  // count as giving empty steps while they wait, and afterwards all have the same step.
  Status Align(CallSite site = std::source_location::current());
  // Called by all workers. Afterwards every server group holds all changes made so far.
  Status MergeGroups(CallSite site = std::source_location::current());
  // Called by all workers. Returns once a new checkpoint under `folder` is committed, and puts that
  // checkpoint's own folder in `checkpoint`. It holds every step that any of them has ended; where
  // a table is synchronous, that aligns them.
  Status Save(const std::string& folder, const Buffer& state = {},
              std::string* checkpoint = nullptr, SaveMode mode = SaveMode::kWhole);
  // Blocks only until the checkpoint's contents are fixed. Training goes on while it is written.
  // The call's one reply is the checkpoint's own folder.
  RequestId SaveAsync(const std::string& folder, const Buffer& state = {}, CallOptions options = {},
                      SaveMode mode = SaveMode::kWhole);
  // Called by all workers, before or after they open their tables. Loads the newest checkpoint
  // under `folder`; gives kNotFound if there is none. Changes nothing if it fails. In a worker that
  // was restarted or came late it touches no table, and gives the live step and the rank's last
  // state.
  Result<Restored> Restore(const std::string& folder);
  // Called by all workers, after they open their tables. Lays the rows of the newest checkpoint
  // under `folder` over those of the open tables, and leaves steps, states and options alone. With
  // no `tables`, each table takes the saved one of its name if that fits. One that `tables` names
  // must fit, or the call gives kFailedPrecondition. Changes nothing if it fails. A restarted or
  // late worker gets the job's earlier result, and loads nothing.
  Result<WarmStarted> WarmStart(const std::string& folder,
                                const std::optional<TableSources>& tables = std::nullopt);

  // For servers, before Start: serves tables whose optimizer is CustomOptimizer{name}.
  Status RegisterOptimizer(std::string name, UpdateRuleFactory factory);

 private:
  friend class internal::Runtime;
  explicit Node(std::shared_ptr<internal::Runtime> runtime);

  std::shared_ptr<internal::Runtime> runtime_;
};

}  // namespace gradwire
