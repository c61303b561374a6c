// Both ends of a channel with no scheduler. Neither knows the other's incarnation, so they use a
// control connection, which is under CURVE whenever there is a secret.
#include "base/address.h"
#include "gradwire/channel.h"
#include "messaging/messenger.h"
#include "system/binding.h"

namespace gradwire {
namespace internal {
namespace {

// A messenger with its own loop, and no job around it.
struct LoneMessenger {
  static Result<std::shared_ptr<LoneMessenger>> Open(const Config& config, std::string name,
                                                     std::shared_ptr<net::Network> network,
                                                     std::map<std::string, Handler> handlers = {}) {
    auto context = std::make_unique<Context>(config, std::move(name), std::move(network));
    GW_ASSIGN(auto thread, LoopThread::Create(*context));
    auto lone = thread->driver.Run([&] {
      auto made = std::make_shared<LoneMessenger>(std::move(context), std::move(thread));
      for (auto& [key, handler] : handlers) made->messenger.SetHandler(key, std::move(handler));
      made->messenger.Open(made);
      return made;
    });
    // A Request that a handler has kept may outlast the users, and holds only the first pointer.
    return std::shared_ptr<LoneMessenger>(lone.get(), [lone](LoneMessenger*) mutable {
      if (lone->context->fork.in_child()) return LeakInChild(std::move(lone));
      std::exchange(lone, nullptr)->Close();
    });
  }

  LoneMessenger(std::unique_ptr<Context> own_context, std::unique_ptr<LoopThread> own_thread)
      : context(std::move(own_context)), thread(std::move(own_thread)) {}

  void Close() {
    operations.Run(
        [this] { thread->endpoint.Shutdown({Code::kCancelled, "the channel was closed"}); });
    thread->driver.Join();
    const auto handlers = operations.Run([this] { return messenger.TakeHandlers(); });
    context->network.reset();
  }

  const std::unique_ptr<Context> context;
  const std::unique_ptr<LoopThread> thread;
  Operations operations{*context, *thread};
  Messenger messenger{operations};
};

class StaticChannel final : public Channel {
 public:
  StaticChannel(std::shared_ptr<LoneMessenger> sender, rpc::Peer peer)
      : sender_(std::move(sender)), peer_(std::move(peer)) {}

  RequestId SendMessageAsync(std::string_view name, Buffer payload, CallOptions options) override {
    Messenger& messenger = sender_->messenger;
    const rpc::Period period = messenger.PeriodOf(options.timeout);
    const auto crowded = [&] { return messenger.Congested(peer_) ? peer_.name : ""; };
    const auto send = [&](const OperationPtr& operation) {
      messenger.Send(operation, 0, peer_,
                     {rpc::Method::Message, rpc::Head(name), std::move(payload)}, period);
      return Status();
    };
    return sender_->operations.BeginWithRoom(options, CheckMessage(name, payload), crowded,
                                             period.deadline, send);
  }

  Result<Replies> Wait(const RequestId& id) override { return sender_->operations.Wait(id); }

 private:
  const std::shared_ptr<LoneMessenger> sender_;
  const rpc::Peer peer_;
};

// A messenger has one connection to an address, so each slot has its own messenger.
class ChannelMaker {
 public:
  ChannelMaker(Config config, std::shared_ptr<net::Network> network)
      : config_(std::move(config)), network_(std::move(network)) {}

  Result<std::shared_ptr<Channel>> Make(const ChannelTarget& target) {
    GW_ASSIGN(const Address address, Address::Parse(target.address));
    const MutexLock lock(mutex_);
    std::shared_ptr<LoneMessenger>& sender = by_slot_[target.slot];
    if (sender == nullptr) {
      GW_ASSIGN(sender, LoneMessenger::Open(config_, "channels", network_));
    }
    return std::make_shared<StaticChannel>(sender, rpc::Peer{target.task.ToString(), address});
  }

 private:
  const Config config_;
  const std::shared_ptr<net::Network> network_;
  Mutex mutex_;
  std::map<int, std::shared_ptr<LoneMessenger>> by_slot_ GW_GUARDED_BY(mutex_);
};

struct ListeningTask final : TaskServer {
  std::shared_ptr<LoneMessenger> receiver;
};

}  // namespace
}  // namespace internal

Result<ChannelFactory> NewChannelFactory(const Config& config) {
  GW_RETURN_IF_ERROR(config.Validate());
  GW_ASSIGN(auto network, internal::NewNetwork(config));
  const auto maker = std::make_shared<internal::ChannelMaker>(config, std::move(network));
  return ChannelFactory([maker](const ChannelTarget& target) { return maker->Make(target); });
}

Result<std::unique_ptr<TaskServer>> TaskServer::Start(const ChannelSpec& spec,
                                                      std::string_view task,
                                                      std::map<std::string, Handler> handlers,
                                                      const Config& config) {
  GW_RETURN_IF_ERROR(config.Validate());
  GW_ASSIGN(const TaskName name, TaskName::Parse(task));
  GW_ASSIGN(const std::string listed, spec.AddressOf(name));
  const Address address = Address::Parse(listed).value();

  // The task listens as a scheduler does: on a known port, under a name that may be a service's.
  Config own = config;
  own.role = Role::kScheduler;
  own.scheduler = listed;
  const auto resolved = net::Resolve(address);
  GW_ASSIGN(const auto binding,
            internal::ChooseBinding(own, resolved.ok() ? std::optional(*resolved) : std::nullopt));

  own.role = Role::kServer;
  own.rank = name.task;
  GW_ASSIGN(auto network, internal::NewNetwork(own));
  auto server = std::make_unique<internal::ListeningTask>();
  GW_ASSIGN(server->receiver,
            internal::LoneMessenger::Open(own, StrCat("task/", name.job, "/", name.task),
                                          std::move(network), std::move(handlers)));
  GW_RETURN_IF_ERROR(
      server->receiver->thread->Listen({binding.bind_host, address.port}, net::kControl));
  server->receiver->context->fork.DropInChild(address.port);
  return server;
}

}  // namespace gradwire
