#include "gradwire/node.h"

#include "node/runtime.h"

namespace gradwire {

using internal::CheckName;
using internal::OnlyReply;

Result<std::unique_ptr<Node>> Node::Create(Config config) {
  return internal::Runtime::NewNode(std::move(config));
}

Node::Node(std::shared_ptr<internal::Runtime> runtime) : runtime_(std::move(runtime)) {}

Node::~Node() {
  if (runtime_->operations().context().fork.in_child()) {
    internal::LeakInChild(std::move(runtime_));
  } else {
    runtime_->Destroy();
  }
}

Status Node::Start() { return runtime_->life_cycle().Start(runtime_); }
Status Node::Finish(std::optional<Duration> timeout) {
  return runtime_->life_cycle().Finish(timeout);
}
void Node::Stop() { runtime_->life_cycle().Stop(); }
void Node::Abort(std::string_view reason) { runtime_->life_cycle().Abort(reason); }
Status Node::Leave() { return runtime_->life_cycle().Leave(); }

Status Node::RegisterOptimizer(std::string name, UpdateRuleFactory factory) {
  return runtime_->life_cycle().RegisterOptimizer(std::move(name), std::move(factory));
}

NodeId Node::id() const { return runtime_->job().id(); }
int Node::group() const { return runtime_->job().group(); }
int Node::num_workers() const { return runtime_->job().num_workers(); }
int Node::num_servers() const { return runtime_->job().num_servers(); }
const Config& Node::config() const { return runtime_->job().config(); }
Counters Node::counters() const { return runtime_->operations().context().stats.Read(); }
uint64_t Node::steps() const { return runtime_->operations().context().stats.step.value(); }

std::string Node::address() const {
  const auto membership = runtime_->job().Latest();
  if (membership == nullptr || membership->self.port == 0) return "";
  return cluster::InboxOf(membership->self).address.ToString();
}

std::vector<std::string> Node::Hosts(Role role) const {
  const auto membership =
      role == Role::kWorker ? runtime_->role().WholeMembership() : runtime_->job().Latest();
  if (membership == nullptr) return {};
  std::vector<std::string> hosts(role == Role::kWorker ? membership->view.summary.worker_ranks : 0);
  if (role == Role::kScheduler) hosts.push_back(Address::Parse(config().scheduler)->host);
  for (const auto& [node, member] : membership->view.members) {
    if (node.role != role) continue;
    if (node.rank >= std::ssize(hosts)) hosts.resize(node.rank + 1);
    hosts[node.rank] = member.hostname;
  }
  return hosts;
}

NodeState Node::state() const {
  if (runtime_->operations().context().fork.in_child()) return NodeState::kFinished;
  return runtime_->operations().Run([this] { return runtime_->job().state(); });
}

ClusterState Node::cluster_state() const {
  const auto membership = runtime_->job().Latest();
  return membership != nullptr ? membership->State() : ClusterState::kExit;
}

void Node::Handle(std::string name, Handler handler) {
  internal::Messenger& messenger = runtime_->messaging().messenger();
  runtime_->operations().Run([&] { messenger.SetHandler(std::move(name), std::move(handler)); });
}

RequestId Node::SendMessageAsync(NodeId target, std::string_view name, Buffer payload,
                                 CallOptions options) {
  Message message{target, std::move(payload)};
  return runtime_->messaging().Send({&message, 1}, name, options);
}

RequestId Node::SendMessageAsync(std::vector<Message> messages, std::string_view name,
                                 CallOptions options) {
  return runtime_->messaging().Send(messages, name, options);
}

RequestId Node::SendMessageAsync(const ActorId& actor, std::string_view name, Buffer payload,
                                 CallOptions options) {
  return runtime_->messaging().SendToActor(actor.name, name, std::move(payload), options);
}

RequestId Node::BroadcastAsync(Role role, std::string_view name, const Buffer& payload,
                               CallOptions options) {
  return runtime_->messaging().Broadcast(role, name, payload, options);
}

Result<Buffer> Node::SendMessageSync(NodeId target, std::string_view name, Buffer payload,
                                     CallOptions options) {
  return OnlyReply(runtime_->operations().Block(
      [&] { return SendMessageAsync(target, name, std::move(payload), std::move(options)); }));
}

Result<Buffer> Node::SendMessageSync(const ActorId& actor, std::string_view name, Buffer payload,
                                     CallOptions options) {
  return OnlyReply(runtime_->operations().Block(
      [&] { return SendMessageAsync(actor, name, std::move(payload), std::move(options)); }));
}

RequestId Node::SendAsync(NodeId peer, Buffer payload, CallOptions options) {
  return runtime_->messaging().SendInOrder({peer, std::move(payload)}, options);
}

RequestId Node::ReceiveAsync(NodeId peer, CallOptions options) {
  return runtime_->messaging().ReceiveInOrder(peer, options);
}

Result<Replies> Node::Wait(const RequestId& id) { return runtime_->operations().Wait(id); }
void Node::Cancel(const RequestId& id) { runtime_->operations().Cancel(id); }

bool Node::WaitFor(const RequestId& id, Duration timeout) {
  return runtime_->operations().WaitFor(id, timeout);
}

Status Node::Barrier(const Collective& collective, CallSite site) {
  return runtime_->job().Gather(collective, {}, /*brief=*/true, site).status();
}

Result<std::vector<Buffer>> Node::AllGather(const Buffer& value, const Collective& collective,
                                            CallSite site) {
  return runtime_->job().Gather(collective, value, /*brief=*/false, site);
}

Status Node::PutMetadata(std::string_view key, const Buffer& value) {
  GW_RETURN_IF_ERROR(CheckName("a key", key));
  return runtime_->job().AskAboutItem(rpc::Method::PutMetadata, key, value).status();
}

Result<Buffer> Node::GetMetadata(std::string_view key) {
  GW_RETURN_IF_ERROR(CheckName("a key", key));
  return runtime_->job().AskAboutItem(rpc::Method::GetMetadata, key);
}

Status Node::DeleteMetadata(std::string_view key) {
  GW_RETURN_IF_ERROR(CheckName("a key", key));
  return runtime_->job().AskAboutItem(rpc::Method::DeleteMetadata, key).status();
}

Status Node::RegisterRoute(std::string_view actor, std::string_view address, RouteOptions options) {
  const std::string target = address.empty() ? this->address() : std::string(address);
  if (!address.empty()) GW_RETURN_IF_ERROR(CheckName("a route's address", address));
  return runtime_->messaging().ChangeRoute(rpc::Method::RegisterRoute, actor, target,
                                           options.replace);
}

Result<std::string> Node::LookupRoute(std::string_view actor, Duration timeout) {
  return runtime_->messaging().LookupRoute(actor, timeout);
}

Status Node::DeleteRoute(std::string_view actor) {
  return runtime_->messaging().ChangeRoute(rpc::Method::DeleteRoute, actor);
}

void Node::OnEvent(std::function<void(const Event&)> listener) {
  const auto shared = std::make_shared<std::function<void(const Event&)>>(std::move(listener));
  runtime_->operations().Run([&] { runtime_->job().listeners().push_back(shared); });
}

Status Node::BroadcastEvent(std::string_view name, const Buffer& payload) {
  GW_RETURN_IF_ERROR(CheckName("an event's name", name));
  return runtime_->job().AskAboutItem(rpc::Method::BroadcastEvent, name, payload).status();
}

Status Node::Step(const Buffer& state) {
  return runtime_->operations().Block([&] { return StepAsync(state); }).status();
}

RequestId Node::StepAsync(const Buffer& state, CallOptions options) {
  return runtime_->training().StepAsync(state, std::move(options));
}

Status Node::SetStateParts(const StateParts& parts, StateFrom from) {
  return runtime_->training().SetStateParts(parts, from);
}

Result<double> Node::GradientNorm(double order, double extra) {
  return runtime_->training().GradientNorm(order, extra);
}

Result<std::vector<TableInfo>> Node::Tables() { return runtime_->catalog().List(); }
Status Node::DropTable(std::string_view name) { return runtime_->catalog().Drop(name); }

Status Node::CheckWrites() {
  internal::LostWrites& lost = runtime_->operations().lost_writes();
  if (!lost.any()) return {};
  return runtime_->operations().Run(
      [&] { return lost.Take(internal::LostWrites::Among::kDropped); });
}

Status Node::Align(CallSite site) { return runtime_->training().Meet(&ps::Worker::Align, site); }

Status Node::MergeGroups(CallSite site) {
  return runtime_->training().Meet(&ps::Worker::MergeGroups, site);
}

Status Node::Save(const std::string& folder, const Buffer& state, std::string* checkpoint,
                  SaveMode mode) {
  const Result<Buffer> saved = runtime_->training().Save(folder, state, mode);
  if (saved.ok() && checkpoint != nullptr) *checkpoint = saved->text();
  return saved.status();
}

RequestId Node::SaveAsync(const std::string& folder, const Buffer& state, CallOptions options,
                          SaveMode mode) {
  return runtime_->training().SaveAsync(folder, state, std::move(options), mode);
}

Result<Restored> Node::Restore(const std::string& folder) {
  return runtime_->training().Restore(folder);
}

Result<WarmStarted> Node::WarmStart(const std::string& folder,
                                    const std::optional<TableSources>& tables) {
  return runtime_->training().WarmStart(folder, tables);
}

}  // namespace gradwire
