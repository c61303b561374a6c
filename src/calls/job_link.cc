#include "calls/job_link.h"

#include "wire/codec.h"

namespace gradwire::internal {

JobLink::JobLink(Operations& operations, cluster::Asker ask,
                 std::function<void(cluster::NodeSet)> follow)
    : operations_(operations),
      follow_(std::move(follow)),
      meetings_(operations.context().stats, std::move(ask)) {}

Result<Buffer> JobLink::Ask(cluster::Question question) {
  return OnlyReply(operations_.BeginAndWait([&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(CheckRunning());
    operation->cancel = meetings_.ask()(std::move(question), Settler(operation));
    return Status();
  }));
}

Result<Buffer> JobLink::AskAboutItem(rpc::Method method, std::string_view name, const Buffer& value,
                                     bool replace) {
  GW_RETURN_IF_ERROR(CheckValue("a value", value));
  fb::ItemT item;
  item.name = name;
  item.value = wire::ToBytes(value.text());
  item.replace = replace;
  return Ask({method, wire::Pack(item), "scheduler", item.name, config().table_timeout});
}

Result<Replies> JobLink::Gather(const Collective& collective, const Buffer& value, bool brief,
                                CallSite site) {
  GW_RETURN_IF_ERROR(CheckName("a barrier's name", collective.name));
  GW_RETURN_IF_ERROR(CheckValue("a gathered value", value));
  using cluster::RoleBit;
  fb::ArrivalT arrival;
  arrival.name = collective.name;
  arrival.roles = collective.everyone ? RoleBit(Role::kServer) | RoleBit(Role::kWorker)
                                      : RoleBit(collective.role.value_or(config().role));
  arrival.group = collective.group.value_or(-1);
  arrival.brief = brief;
  arrival.site = site.id();
  arrival.value = wire::ToBytes(value.text());
  return operations_.BeginAndWait([&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(CheckRunning());
    operation->cancel = meetings_.Meet(
        std::move(arrival), collective.timeout, [operation](const Result<fb::GatheredT>& all) {
          for (size_t i = 0; all.ok() && !operation->settled && i < all->contributions.size(); ++i)
            operation->SetReply(i, Buffer::Copy(wire::ToText(all->contributions[i]->value)));
          operation->operations->Settle(operation, all.status());
        });
    return Status();
  });
}

JobLink::Departures JobLink::Update(std::shared_ptr<const cluster::Membership> membership) {
  operations_.thread().loop.AssertOwner();
  membership_ = std::move(membership);
  const NodeId self = wire::UnpackNode(membership_->self.node);
  if (!ended()) operations_.thread().endpoint.SetId(self);
  if (membership_->self.generation > 0) id_ = self;
  group_ = membership_->self.group;

  for (const fb::JobEventT& record : view().events) {
    const Event event{static_cast<EventKind>(record.kind), wire::UnpackNode(record.node),
                      record.name, Buffer::Copy(wire::ToText(record.payload))};
    for (const Listener& listener : listeners_)
      operations_.RunUserCode([listener, event] { (*listener)(event); });
  }
  const bool running = CheckNotOver().ok() && view().summary.phase == cluster::Phase::Running;
  return running ? UpdatePeers() : Departures();
}

JobLink::Departures JobLink::UpdatePeers() {
  const fb::SummaryT& summary = view().summary;
  num_workers_ = summary.workers;
  num_servers_ = summary.servers;
  const std::map<NodeId, rpc::Peer> earlier = std::exchange(peers_, {});
  recent_peer_ = nullptr;
  peers_[NodeId{}] = {"scheduler", {scheduler_host_, summary.inbox_port}, summary.incarnation};
  for (const auto& [id, member] : view().members) {
    if (cluster::Present(member)) peers_[id] = cluster::InboxOf(member);
  }
  Departures departures;
  for (const auto& [id, peer] : earlier) {
    if (peers_.contains(id) && peers_[id].incarnation == peer.incarnation) continue;
    const cluster::MemberRecord* member = view().Find(id);
    const bool left = member != nullptr && cluster::LeftFreely(*member);
    const Status gone(Code::kUnavailable, left ? "it has left the job" : "it has died");
    operations_.thread().endpoint.Disconnect(peer, gone);
    departures.emplace_back(peer.incarnation, gone.WithContext(peer.name));
  }
  // A sender may have gone before this node came to follow it.
  for (const auto& [id, member] : view().members) {
    if (!cluster::Present(member))
      departures.emplace_back(member.incarnation, Status(Code::kUnavailable, "it has gone"));
  }
  return departures;
}

Status JobLink::CheckNotOver() const {
  if (ended()) return cluster::EndCause(*membership_->end);
  return view().summary.failure_code != 0 ? view().Failure() : Status();
}

Status JobLink::CheckRunning() const {
  operations_.thread().loop.AssertOwner();
  GW_RETURN_IF_ERROR(CheckNotOver());
  if (state_ != NodeState::kStarting) return {};
  return {Code::kFailedPrecondition, "the node has not been started"};
}

void JobLink::Follow(const cluster::NodeSet& nodes) {
  if (cluster::NodeSet lacking = view().Lacking(nodes); !lacking.empty())
    follow_(std::move(lacking));
}

Result<const rpc::Peer*> JobLink::SearchPeers(NodeId id) const {
  const auto found = peers_.find(id);
  if (found != peers_.end()) return &(recent_peer_ = &*found)->second;
  if (view().Find(id) == nullptr) return Fail(Code::kNotFound, "the job has no ", id);
  return Fail(Code::kUnavailable, id, ": it is no longer running");
}

Result<const rpc::Peer*> JobLink::FindPeer(const std::string& inbox) const {
  const auto address = Address::Parse(inbox);
  for (const auto& [id, peer] : peers_) {
    if (address.ok() && peer.address == *address) return &peer;
  }
  return Fail(Code::kNotFound, "no node of this job listens at ", inbox);
}

}  // namespace gradwire::internal
