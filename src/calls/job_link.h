#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "calls/operations.h"
#include "cluster/meeting_client.h"
#include "cluster/view.h"
#include "gradwire/node.h"

namespace gradwire::internal {

// The job as a node's main loop sees it: the latest membership, where the peers are, and the way to
// the scheduler.
class JobLink {
 public:
  using Listener = std::shared_ptr<std::function<void(const Event&)>>;
  // The incarnations of the peers that have gone, each with the error for calls to that peer.
  using Departures = std::vector<std::pair<uint64_t, Status>>;

  // `ask` and `follow` pass their arguments on to the control loop.
  JobLink(Operations& operations, cluster::Asker ask, std::function<void(cluster::NodeSet)> follow);

  // Any thread may call these, and so may a forked data loader that picks its share of the data.
  Operations& operations() const { return operations_; }
  const Config& config() const { return operations_.context().config; }
  NodeId id() const { return id_; }
  int group() const { return group_; }
  int num_workers() const { return num_workers_; }
  int num_servers() const { return num_servers_; }
  // Returns the latest membership, or null in a forked child. It takes the main loop's lock.
  std::shared_ptr<const cluster::Membership> Latest() const {
    return operations_.Run([this] { return membership_; });
  }

  // These block a user's thread until the scheduler has answered.

  Result<Buffer> Ask(cluster::Question question);
  // Without `replace`, a put returns the value that the key has afterwards.
  Result<Buffer> AskAboutItem(rpc::Method method, std::string_view name, const Buffer& value = {},
                              bool replace = true);
  // A barrier asks for a `brief` answer, whose size does not grow with the job.
  Result<Replies> Gather(const Collective& collective, const Buffer& value, bool brief,
                         CallSite site);

  // These methods are for the main loop's owner.

  const std::shared_ptr<const cluster::Membership>& membership() const { return membership_; }
  const cluster::View& view() const { return membership_->view; }
  bool ended() const { return membership_->end.has_value(); }
  NodeState state() const { return ended() ? NodeState::kFinished : state_; }
  cluster::MeetingClient& meetings() { return meetings_; }
  std::vector<Listener>& listeners() { return listeners_; }
  // Tells the listeners of the new events, and fails the calls to peers that have gone.
  Departures Update(std::shared_ptr<const cluster::Membership> membership);
  void SetReady() { state_ = NodeState::kReady; }
  // Gives the cause if the job has failed, or has ended for this node.
  Status CheckNotOver() const;
  // Also fails if the node has not been started.
  Status CheckRunning() const;
  // A later membership will follow these members too.
  void Follow(const cluster::NodeSet& nodes);
  // The peer that is returned stays valid until the next Update.
  Result<const rpc::Peer*> FindPeer(NodeId id) const {
    return recent_peer_ != nullptr && recent_peer_->first == id ? &recent_peer_->second
                                                                : SearchPeers(id);
  }
  Result<const rpc::Peer*> FindPeer(const std::string& inbox) const;

 private:
  Departures UpdatePeers();
  Result<const rpc::Peer*> SearchPeers(NodeId id) const;

  Operations& operations_;
  const std::function<void(cluster::NodeSet)> follow_;
  const std::string scheduler_host_ = Address::Parse(config().scheduler)->host;
  std::atomic<NodeId> id_ = operations_.context().identity.id;
  std::atomic<int> group_ = 0;
  std::atomic<int> num_workers_ = config().workers;  // Both counts stay once the job has ended.
  std::atomic<int> num_servers_ = config().servers;
  NodeState state_ = NodeState::kStarting;
  std::shared_ptr<const cluster::Membership> membership_ = std::make_shared<cluster::Membership>();
  std::map<NodeId, rpc::Peer> peers_;  // The scheduler, and the followed members that are running.
  mutable const std::pair<const NodeId, rpc::Peer>* recent_peer_ = nullptr;  // Null or in peers_.
  std::vector<Listener> listeners_;
  cluster::MeetingClient meetings_;
};

}  // namespace gradwire::internal
