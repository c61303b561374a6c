// Moves messages over ZeroMQ sockets, by TCP or inproc://.
#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstring>
#include <map>
#include <unordered_set>

#include "base/limits.h"
#include "base/text.h"
#include "net/host.h"
#include "net/prober.h"
#include "net/resolver.h"
#include "net/zmq/zmq_network.h"
#include "net/zmq/zmq_socket.h"

namespace gradwire::net {
namespace {

// A socket's token in the poller is its id, and its monitor's token adds kMonitorFlag.
constexpr uint64_t kProbeToken = 1;
constexpr uint64_t kListenerId = 2;
constexpr uint64_t kMonitorFlag = uint64_t{1} << 62;

constexpr int kHandshakeFailures =
    ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH;

// A ROUTER names each connection with a zero byte and a counter.
using RoutingId = std::array<char, 5>;

class ZmqTransport final : public Sockets {
 public:
  ZmqTransport(std::shared_ptr<ZmqNetwork> network, std::shared_ptr<Poller> poller, Logger& log)
      : network_(std::move(network)),
        poller_(std::move(poller)),
        log_(log),
        resolver_(poller_),
        prober_(*poller_, kProbeToken) {}
  ~ZmqTransport() override { Shutdown(); }

  Result<uint16_t> Listen(const Address& address, Audience audience) override {
    if (network_ == nullptr) return Stopped();
    const NetworkOptions& options = network_->options();
    try {
      Socket listener{network_->NewSocket(zmq::socket_type::router, audience)};
      uint16_t port = address.port;
      if (!options.in_process) {
        GW_ASSIGN(const SocketAddress own, Resolve(address));
        Monitor(listener, kHandshakeFailures);
        BindSocket(listener.socket, TcpEndpoint(listener, own, address.port));
        const std::string bound = listener.socket.get(zmq::sockopt::last_endpoint);
        std::from_chars(&bound[bound.rfind(':') + 1], bound.data() + bound.size(), port);
      }
      const std::string inproc_name = network_->NewInprocName();
      BindSocket(listener.socket, inproc_name);
      port_ = network_->AddListener(port, audience, inproc_name);
      Add(kListenerId, std::move(listener));
      return port_;
    } catch (const zmq::error_t& error) {
      return Fail(Code::kFailedPrecondition, "cannot listen on ", address.ToString(), ": ",
                  ErrorText(error));
    }
  }

  Result<ConnectionId> Connect(const Address& address, Audience audience) override {
    if (network_ == nullptr) return Stopped();
    const NetworkOptions& options = network_->options();
    try {
      Socket caller{network_->NewSocket(zmq::socket_type::dealer, audience)};
      const bool may_share = options.in_process || (options.share_memory && audience != kControl);
      const auto local = may_share ? network_->FindListener(address.port, audience) : std::nullopt;
      if (!local && options.in_process) return Status(Code::kUnavailable, "it does not listen");
      // A caller that knows an audience has the secret, so a failed handshake means the peer left.
      const int refusals =
          audience == kControl ? kHandshakeFailures | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL : 0;
      local ? ConnectSocket(caller.socket, *local) : Monitor(caller, refusals);
      const ConnectionId id = ++last_id_;
      caller.resolving = !local;
      Add(id, std::move(caller));
      if (!local) Find(address, [=, this](const auto& peer) { Dial(id, peer, address.port); });
      return id;
    } catch (const zmq::error_t& error) {
      return Fail(Code::kUnavailable, "cannot connect to ", address.ToString(), ": ",
                  ErrorText(error));
    }
  }

  bool Send(ConnectionId connection, const Frames& frames) override {
    const bool accepted = (connection & kAccepted) != 0;
    const auto found = sockets_.find(accepted ? kListenerId : connection);
    if (found == sockets_.end()) return false;
    if (found->second.resolving) [[unlikely]] {
      found->second.unsent.push_back(Owned(frames));
      return true;
    }
    // Sending can consume the edge that announced a message.
    MarkReady(found->first, found->second);
    RoutingId id{};
    std::memcpy(&id[1], &connection, 4);
    const bool sent =
        SendFrames(found->second.socket, frames, {id.data(), accepted ? id.size() : 0});
    // A sender of large frames is likely to send more, and the I/O thread may share its core.
    if (!frames.empty() && frames.back().size() >= 8 * limits::kKiB) poller_->YieldIfSpinning();
    return sent;
  }

  std::optional<SocketAddress> PeerOf(ConnectionId connection) const override {
    const auto found = sockets_.find(connection);
    if (found == sockets_.end() || found->second.peer.size == 0) return {};
    return found->second.peer;
  }

  bool IsInProcess(ConnectionId connection) const override {
    return !sockets_.at(connection).monitor;
  }

  void Close(ConnectionId connection) override {
    const auto found = sockets_.find(connection);
    if (found == sockets_.end()) return;
    for (zmq::socket_t* socket : {&found->second.socket, &found->second.monitor}) {
      if (*socket) poller_->Forget(socket->get(zmq::sockopt::fd));
    }
    sockets_.erase(found);
  }

  void Shutdown() override {
    if (port_ != 0) network_->RemoveListener(std::exchange(port_, 0));
    while (!sockets_.empty()) Close(sockets_.begin()->first);
    resolver_.Clear();
    prober_.Clear();
    network_.reset();
  }

  void Probe(const Address& address, std::function<void(Reach)> done) override {
    if (network_ == nullptr) return;
    if (network_->options().in_process) {
      const bool found = network_->FindListener(address.port, {}).has_value();
      return prober_.Answer(found ? Reach::kListening : Reach::kRefused, std::move(done));
    }
    Find(address, [this, done = std::move(done)](const Result<SocketAddress>& peer) {
      if (!peer.ok()) return prober_.Answer(Reach::kUnknown, done);
      prober_.Start(*peer, Prober::Proof::kConnection, done);
    });
  }

  void Poll(Receiver& receiver) override {
    for (const epoll_event& event : poller_->events()) {
      const auto found = sockets_.find(event.data.u64 & ~kMonitorFlag);
      if (found == sockets_.end()) continue;
      if ((event.data.u64 & kMonitorFlag) != 0) ReadMonitor(found->first, found->second);
      MarkReady(found->first, found->second);
    }
    poller_->EndTurn();
    if (!resolver_.empty()) resolver_.Poll();
    polled_.swap(ready_);
    for (const uint64_t id : polled_) Drain(id, receiver);
    polled_.clear();
    if (!prober_.empty()) prober_.Poll();
    has_deadlines_.store(!prober_.empty() || !resolver_.empty(), std::memory_order_relaxed);
  }

  bool busy() const override {
    return !ready_.empty() || prober_.busy() || !poller_->events().empty();
  }

  void Wait(Duration timeout) override {
    poller_->Wait(
        std::min<Duration>(timeout, std::chrono::milliseconds(has_deadlines_ ? 100 : 60'000)));
  }

  void Wake() override { poller_->Wake(); }

 private:
  struct Socket {
    explicit Socket(zmq::socket_t opened) : socket(std::move(opened)) {}
    Socket(Socket&&) = default;
    // A monitor that has lost its reader blocks the I/O thread.
    ~Socket() {
      if (monitor) zmq_socket_monitor(socket.handle(), nullptr, 0);
    }

    zmq::socket_t socket;
    zmq::socket_t monitor;
    bool ready = false;      // Whether the socket is due to be drained.
    bool resolving = false;  // Until its peer's address is known, messages wait in `unsent`.
    std::vector<Frames> unsent;
    SocketAddress peer;
    bool handshake_failed = false;  // A probe is finding out why the handshake failed.
    // Closed connections, to be reported once the messages that came before have been read.
    std::vector<std::pair<ConnectionId, Status>> closed;
  };

  static Status Stopped() { return {Code::kCancelled, "the node has stopped"}; }

  static std::string TcpEndpoint(Socket& socket, const SocketAddress& address, uint16_t port) {
    socket.socket.set(zmq::sockopt::ipv6, address.ipv6());
    return "tcp://" + Address{address.host(), port}.ToString();
  }

  void Find(const Address& address, Resolver::Found found) {
    has_deadlines_ = true;
    resolver_.Find(address, std::move(found));
  }

  void Dial(ConnectionId id, const Result<SocketAddress>& peer, uint16_t port) {
    const auto found = sockets_.find(id);
    if (found == sockets_.end()) return;
    Socket& socket = found->second;
    if (!peer.ok()) return ReportClosed(id, peer.status());
    try {
      ConnectSocket(socket.socket, TcpEndpoint(socket, *peer, port));
    } catch (const zmq::error_t& error) {
      return ReportClosed(id, Fail(Code::kUnavailable, "cannot connect: ", ErrorText(error)));
    }
    socket.peer = *peer;
    socket.resolving = false;
    MarkReady(id, socket);
    for (const Frames& frames : std::exchange(socket.unsent, {})) Send(id, frames);
  }

  void ReportClosed(ConnectionId id, const Status& cause) {
    const auto found = sockets_.find(id);
    if (found == sockets_.end()) return;
    found->second.closed.emplace_back(id, cause);
    MarkReady(id, found->second);
  }

  // Both a listener with another secret and a proxy with no back end just close the connection.
  void ExplainFailedHandshake(ConnectionId id, Socket& socket) {
    socket.handshake_failed = has_deadlines_ = true;
    prober_.Start(socket.peer, Prober::Proof::kGreeting, [this, id](Reach reach) {
      ReportClosed(id, reach == Reach::kListening
                           ? Status(Code::kPermissionDenied, "it refused the handshake")
                           : Status(Code::kUnavailable, "the connection closed in the handshake"));
    });
  }

  void Monitor(Socket& socket, int events) {
    zmq::socket_t monitor(network_->context(), zmq::socket_type::pair);
    monitor.set(zmq::sockopt::rcvhwm, 0);
    monitor.set(zmq::sockopt::linger, 0);
    const std::string name = network_->NewInprocName();
    MonitorSocket(socket.socket, name, events | ZMQ_EVENT_DISCONNECTED);
    ConnectSocket(monitor, name);
    socket.monitor = std::move(monitor);
  }

  void Add(uint64_t id, Socket added) {
    Socket& socket = sockets_.emplace(id, std::move(added)).first->second;
    poller_->Watch(socket.socket.get(zmq::sockopt::fd), id);
    // ZeroMQ signals a descriptor only after a read has found nothing.
    MarkReady(id, socket);
    if (!socket.monitor) return;
    poller_->Watch(socket.monitor.get(zmq::sockopt::fd), id | kMonitorFlag);
    ReadMonitor(id, socket);
  }

  void MarkReady(uint64_t id, Socket& socket) {
    if (!std::exchange(socket.ready, true)) ready_.push_back(id);
  }

  void ReadMonitor(uint64_t id, Socket& socket) {
    for (Frames frames; ReceiveFrames(socket.monitor, frames, Blocking::kNo); frames.clear()) {
      uint16_t event = 0;
      int32_t fd = 0;
      std::memcpy(&event, frames[0].data(), sizeof event);
      std::memcpy(&fd, frames[0].data() + sizeof event, sizeof fd);
      if (socket.handshake_failed) continue;
      if (event != ZMQ_EVENT_DISCONNECTED && id == kListenerId) {
        log_.Repeating(LogLevel::kWarning, "handshake_refused", {{"port", port_}});
      } else if (event != ZMQ_EVENT_DISCONNECTED) {
        ExplainFailedHandshake(id, socket);
      } else if (id == kListenerId) {
        ForgetAccepted(fd, socket);
      } else {
        socket.closed.emplace_back(id, ConnectionClosed());
      }
    }
  }

  void ForgetAccepted(int fd, Socket& listener) {
    const auto entry = accepted_by_fd_.extract(fd);
    if (entry.empty()) return;
    accepted_.erase(entry.mapped());
    listener.closed.emplace_back(entry.mapped(), ConnectionClosed());
  }

  // Returns a message's connection, and notes its descriptor, by which the monitor will name it.
  ConnectionId Identify(zmq::message_t& source, Socket& listener) {
    if (source.size() != sizeof(RoutingId) || *source.data<char>() != 0) return 0;
    ConnectionId connection = kAccepted;
    std::memcpy(&connection, source.data<char>() + 1, 4);
    if (accepted_.contains(connection)) return connection;
    if (accepted_.contains(connection | kReadOnly)) return connection | kReadOnly;
    const int fd = zmq_msg_get(source.handle(), ZMQ_SRCFD);
    if (fd < 0) return connection;
    if (network_->options().secret) {
      const char* user = zmq_msg_gets(source.handle(), "User-Id");
      if (user == nullptr || user != kMemberUserId) connection |= kReadOnly;
    }
    // Any event for the descriptor's previous connection was queued before this message.
    ReadMonitor(kListenerId, listener);
    ForgetAccepted(fd, listener);
    accepted_by_fd_[fd] = connection;
    accepted_.insert(connection);
    return connection;
  }

  // Reads only about a quarter of a chunk, so that replies and other sockets get their turn.
  void Drain(uint64_t id, Receiver& receiver) {
    zmq::message_t source;
    for (size_t bytes = 0;;) {
      const auto found = sockets_.find(id);  // The receiver may have closed it.
      if (found == sockets_.end()) return;
      Socket& socket = found->second;
      if (bytes >= limits::kChunkBytes / 4) return ready_.push_back(id);
      // A receive that finds nothing has read the socket's commands, so the edge is armed again.
      if (!ReceiveFrames(socket.socket, frames_, Blocking::kNo,
                         id == kListenerId ? &source : nullptr, &pinned_)) {
        socket.ready = false;
        frames_.clear();
        for (const auto& [connection, cause] : std::exchange(socket.closed, {})) {
          receiver.OnClosed(connection, cause);
        }
        return;
      }
      for (const Buffer& frame : frames_) bytes += frame.size() + 1024;
      const ConnectionId connection = id == kListenerId ? Identify(source, socket) : id;
      // No node picks its own routing id, so such a message is handed over as a malformed one.
      if (connection == 0) frames_.clear();
      receiver.OnMessage(connection, frames_);
      frames_.clear();
    }
  }

  std::shared_ptr<ZmqNetwork> network_;
  const std::shared_ptr<Poller> poller_;
  Logger& log_;
  Resolver resolver_;
  Prober prober_;
  std::atomic<bool> has_deadlines_ = false;  // Whether resolver_ or prober_ has work.

  std::map<uint64_t, Socket> sockets_;
  uint64_t last_id_ = kListenerId;
  uint16_t port_ = 0;
  std::unordered_set<ConnectionId> accepted_;
  std::map<int, ConnectionId> accepted_by_fd_;
  std::vector<uint64_t> ready_;
  PinnedFrames pinned_;

  // Poll reuses these buffers.
  std::vector<uint64_t> polled_;
  Frames frames_;
};

}  // namespace

std::unique_ptr<Sockets> NewZmqTransport(std::shared_ptr<ZmqNetwork> network,
                                         std::shared_ptr<Poller> poller, Logger& log) {
  return std::make_unique<ZmqTransport>(std::move(network), std::move(poller), log);
}

}  // namespace gradwire::net
