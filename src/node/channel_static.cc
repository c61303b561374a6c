// Both ends of a channel with no scheduler. Neither knows the other's incarnation, so they use a
// control connection, which is under CURVE whenever there is a secret.
#include <optional>

#include "base/address.h"
#include "gradwire/channel.h"
#include "node/binding.h"
#include "node/messenger.h"

namespace gradwire {
namespace internal {
namespace {

// What a node has for messages, without a job around it.
struct Terminal {
  static Result<std::shared_ptr<Terminal>> Open(const Config& config, std::string name,
                                                std::shared_ptr<net::Network> network) {
    auto terminal = std::make_shared<Terminal>(config, std::move(name), std::move(network));
    auto station = LoopThread::Create(terminal->context);
    GW_RETURN_IF_ERROR(station);
    terminal->station = std::move(*station);
    terminal->operations.emplace(terminal->context, terminal->station->driver);
    terminal->station->driver.Run(
        [&] { terminal->messenger.emplace(terminal->context, *terminal->station, terminal); });
    // A Request that a handler has kept may outlast the users, and holds only the first pointer.
    return std::shared_ptr<Terminal>(terminal.get(), [terminal](Terminal*) mutable {
      if (terminal->context.fork.in_child()) return LeakInChild(std::move(terminal));
      std::exchange(terminal, nullptr)->Close();
    });
  }

  Terminal(const Config& config, std::string name, std::shared_ptr<net::Network> network)
      : context(config, std::move(name), std::move(network)) {}

  void Close() {
    station->driver.Run(
        [this] { station->endpoint.Shutdown({Code::kCancelled, "the channel was closed"}); });
    station->driver.Join();
    const auto handlers = station->driver.Run([this] { return messenger->TakeHandlers(); });
    context.network.reset();
  }

  Context context;
  std::unique_ptr<LoopThread> station;
  std::optional<Operations> operations;
  std::optional<Messenger> messenger;
};

class StaticChannel final : public Channel {
 public:
  StaticChannel(std::shared_ptr<Terminal> terminal, rpc::Peer peer)
      : terminal_(std::move(terminal)), peer_(std::move(peer)) {}

  RequestId SendMessageAsync(std::string_view name, Buffer payload, CallOptions options) override {
    Messenger& messenger = *terminal_->messenger;
    Operations& operations = *terminal_->operations;
    const rpc::Period period = messenger.PeriodOf(options);
    const auto has_room = [&] { return !messenger.Congested(peer_); };
    Status ready =
        terminal_->context.fork.in_child() ? ForkGuard::Refusal() : CheckMessage(name, payload);
    if (ready.ok() && !terminal_->station->driver.Run(has_room)) {
      ready = operations.AwaitRoom(has_room, peer_.name, period.deadline);
    }
    if (!ready.ok()) return operations.Failed(options, ready);
    return operations.Begin(options, [&](const OperationPtr& operation) {
      Messenger::Expect(*operation, 1);
      messenger.Send(operation, 0, peer_,
                     {rpc::Method::Message, std::string(name), std::move(payload)}, period);
      return Status();
    });
  }

  Result<Replies> Wait(const RequestId& id) override { return terminal_->operations->Wait(id); }

 private:
  const std::shared_ptr<Terminal> terminal_;
  const rpc::Peer peer_;
};

// A terminal has one connection to an address, so each slot has a terminal for all its targets.
class ChannelMaker {
 public:
  ChannelMaker(Config config, std::shared_ptr<net::Network> network)
      : config_(std::move(config)), network_(std::move(network)) {}

  Result<std::shared_ptr<Channel>> Make(const ChannelTarget& target) {
    const auto address = Address::Parse(target.address);
    GW_RETURN_IF_ERROR(address);
    const std::lock_guard lock(mutex_);
    std::shared_ptr<Terminal>& terminal = terminals_[target.slot];
    if (terminal == nullptr) {
      auto opened = Terminal::Open(config_, "channels", network_);
      GW_RETURN_IF_ERROR(opened);
      terminal = std::move(*opened);
    }
    return std::make_shared<StaticChannel>(terminal, rpc::Peer{target.task.ToString(), *address});
  }

 private:
  const Config config_;
  const std::shared_ptr<net::Network> network_;
  std::mutex mutex_;
  std::map<int, std::shared_ptr<Terminal>> terminals_;  // By slot. Guarded by mutex_.
};

class ListeningTask final : public TaskServer {
 public:
  explicit ListeningTask(std::shared_ptr<Terminal> terminal) : terminal_(std::move(terminal)) {}

 private:
  const std::shared_ptr<Terminal> terminal_;
};

}  // namespace
}  // namespace internal

Result<ChannelFactory> NewChannelFactory(const Config& config) {
  GW_RETURN_IF_ERROR(config.Validate());
  auto network = internal::NewNetwork(config);
  GW_RETURN_IF_ERROR(network);
  return ChannelFactory(
      [maker = std::make_shared<internal::ChannelMaker>(config, std::move(*network))](
          const ChannelTarget& target) { return maker->Make(target); });
}

Result<std::unique_ptr<TaskServer>> TaskServer::Start(const ChannelSpec& spec,
                                                      std::string_view task,
                                                      std::map<std::string, Handler> handlers,
                                                      const Config& config) {
  GW_RETURN_IF_ERROR(config.Validate());
  const auto name = TaskName::Parse(task);
  GW_RETURN_IF_ERROR(name);
  const auto listed = spec.AddressOf(*name);
  GW_RETURN_IF_ERROR(listed);
  const Address address = Address::Parse(*listed).value();

  // It listens as a scheduler does: on a known port, under a name that may be a service's.
  Config own = config;
  own.role = Role::kScheduler;
  own.scheduler = *listed;
  const auto resolved = net::Resolve(address);
  const auto binding =
      internal::ChooseBinding(own, resolved.ok() ? std::optional(*resolved) : std::nullopt);
  GW_RETURN_IF_ERROR(binding);

  own.role = Role::kServer;
  own.rank = name->task;
  auto network = internal::NewNetwork(own);
  GW_RETURN_IF_ERROR(network);
  auto opened = internal::Terminal::Open(own, StrCat("task/", name->job, "/", name->task),
                                         std::move(*network));
  GW_RETURN_IF_ERROR(opened);
  internal::Terminal& terminal = **opened;
  terminal.station->driver.Run([&] {
    for (auto& [key, handler] : handlers) terminal.messenger->SetHandler(key, std::move(handler));
    terminal.messenger->Open();
  });
  GW_RETURN_IF_ERROR(terminal.station->Listen({binding->bind_host, address.port}, net::kControl));
  terminal.context.fork.DropInChild(address.port);
  return std::make_unique<internal::ListeningTask>(std::move(*opened));
}

}  // namespace gradwire
