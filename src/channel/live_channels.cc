// Channels to the members of a node's job.
#include "gradwire/channel.h"
#include "node/runtime.h"

namespace gradwire {
namespace {

class LiveChannel final : public Channel {
 public:
  LiveChannel(Node& node, NodeId target) : node_(node), target_(target) {}

  RequestId SendMessageAsync(std::string_view name, Buffer payload, CallOptions options) override {
    return node_.SendMessageAsync(target_, name, std::move(payload), std::move(options));
  }
  Result<Replies> Wait(const RequestId& id) override { return node_.Wait(id); }

 private:
  Node& node_;
  const NodeId target_;
};

// Makes the job's spec anew only when the view has changed. The node's main loop owns it.
class LiveSpec {
 public:
  std::shared_ptr<const ChannelSpec> Of(const cluster::View& view) {
    const std::pair edition(view.summary.version, view.members.size());
    if (spec_ != nullptr && edition <= edition_) return spec_;
    ChannelSpec spec;
    for (const Role role : {Role::kServer, Role::kWorker}) {
      std::map<int, std::string> tasks;
      for (const auto& [id, member] : view.members) {
        if (id.role != role || !cluster::Present(member)) continue;
        tasks.emplace(id.rank, cluster::InboxOf(member).address.ToString());
      }
      // The scheduler admits no member whose address this would refuse.
      std::ignore = spec.AddHostPortsJob(std::string(ToString(role)), std::move(tasks));
    }
    edition_ = edition;
    return spec_ = std::make_shared<const ChannelSpec>(std::move(spec));
  }

 private:
  std::pair<uint64_t, size_t> edition_;
  std::shared_ptr<const ChannelSpec> spec_;
};

}  // namespace

Result<std::unique_ptr<ChannelCache>> ChannelCache::Create(Node& node, ChannelOptions options) {
  internal::Runtime& runtime = internal::Runtime::Of(node);
  internal::JobLink& job = runtime.job();
  GW_RETURN_IF_ERROR(job.operations().Run([&] { return job.CheckRunning(); }));
  job.operations().Run([&] { job.Follow({.everyone = true}); });
  if (!options.factory) {
    options.factory = [&node](const ChannelTarget& target) -> Result<std::shared_ptr<Channel>> {
      const Role role = target.task.job == ToString(Role::kServer) ? Role::kServer : Role::kWorker;
      return std::make_shared<LiveChannel>(node, NodeId{role, target.task.task});
    };
  }
  const auto spec = [&runtime, live = std::make_shared<LiveSpec>()] {
    const auto membership = runtime.role().WholeMembership();
    return runtime.operations().Run([&] { return live->Of(membership->view); });
  };
  return FromSource(spec, std::move(options));
}

}  // namespace gradwire
