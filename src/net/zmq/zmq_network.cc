#include "net/zmq/zmq_network.h"

#include <sys/resource.h>

#include <algorithm>
#include <csignal>

#include "base/limits.h"
#include "base/text.h"
#include "base/thread.h"
#include "net/link_transport.h"
#include "net/zmq/zmq_socket.h"

namespace gradwire::net {
namespace {

void SetKey(zmq::socket_t& socket, int option, const Secret::Key& key) {
  if (zmq_setsockopt(socket.handle(), option, key.data(), key.size()) != 0) throw zmq::error_t();
}

// Each socket needs a descriptor, so the process's limit is the only one worth having.
int MostSockets() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return static_cast<int>(std::clamp<rlim_t>(limit.rlim_cur, 1024, 65535));
}

}  // namespace

Result<std::shared_ptr<Network>> Network::Create(const NetworkOptions& options) {
  if (options.secret && !zmq_has("curve")) {
    return Status(Code::kFailedPrecondition, "a secret needs a libzmq that was built with CURVE");
  }
  try {
    return std::make_shared<ZmqNetwork>(options);
  } catch (const zmq::error_t& error) {
    return Fail(Code::kResourceExhausted, "cannot start ZeroMQ: ", ErrorText(error));
  } catch (const std::system_error& error) {
    return ThreadRefused(error);
  }
}

ZmqNetwork::ZmqNetwork(const NetworkOptions& options)
    : options_(options), context_(options_.io_threads, MostSockets()) {
  if (!options_.secret) return;
  // Without a handler at this address, CURVE admits any client.
  zmq::socket_t requests(context_, zmq::socket_type::rep);
  requests.set(zmq::sockopt::linger, 0);
  BindSocket(requests, "inproc://zeromq.zap.01");
  authenticator_ = std::thread(&ZmqNetwork::Authenticate, this, std::move(requests));
}

ZmqNetwork::~ZmqNetwork() {
  context_.shutdown();
  if (authenticator_.joinable()) authenticator_.join();
}

Result<std::unique_ptr<Transport>> ZmqNetwork::NewTransport(Logger& log, LinkPolicy policy) {
  GW_ASSIGN(const auto poller, Poller::Create());
  auto sockets = NewZmqTransport(shared_from_this(), poller, log);
  if (options_.in_process) return sockets;
  if (options_.encrypt) policy.direct = DirectLinks::kNone;
  return NewLinkTransport(std::move(sockets), poller, policy, options_.share_memory, log);
}

zmq::socket_t ZmqNetwork::NewSocket(zmq::socket_type type, Audience audience) {
  const bool listens = type == zmq::socket_type::router;
  zmq::socket_t socket(context_, type);
  // A listener's last replies get a moment to leave.
  socket.set(zmq::sockopt::linger, listens ? 200 : 0);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<int64_t>(limits::kFrameBytes));
  // This is more messages than fit in a window, so only a peer that ignores it gets this far.
  socket.set(zmq::sockopt::sndhwm, 1 << 18);
  // Use TCP's keep-alive, since ZMQ_HEARTBEAT_* would abort the process on a full pipe.
  socket.set(zmq::sockopt::tcp_keepalive, 1);
  socket.set(zmq::sockopt::tcp_keepalive_idle, 60);
  socket.set(zmq::sockopt::tcp_keepalive_intvl, 10);
  if (listens) {
    socket.set(zmq::sockopt::router_mandatory, 1);
    socket.set(zmq::sockopt::backlog, 4096);
  }
  if (options_.secret) Secure(socket, listens, audience);
  return socket;
}

void ZmqNetwork::Secure(zmq::socket_t& socket, bool listens, Audience audience) const {
  const Secret& secret = *options_.secret;
  const bool curve = options_.encrypt || audience == kControl;
  const std::string domain = std::to_string(audience);
  if (listens) socket.set(zmq::sockopt::zap_domain, domain);
  if (curve && listens) {
    socket.set(zmq::sockopt::curve_server, 1);
    SetKey(socket, ZMQ_CURVE_SECRETKEY, secret.listener().secret_key);
  } else if (curve) {
    SetKey(socket, ZMQ_CURVE_SERVERKEY, secret.listener().public_key);
    SetKey(socket, ZMQ_CURVE_PUBLICKEY, secret.caller().public_key);
    SetKey(socket, ZMQ_CURVE_SECRETKEY, secret.caller().secret_key);
  } else if (listens) {
    socket.set(zmq::sockopt::plain_server, 1);
  } else {
    socket.set(zmq::sockopt::plain_username, "gradwire");
    socket.set(zmq::sockopt::plain_password, secret.Token(domain));
  }
}

// Answers ZAP requests (ZeroMQ RFC 27) until the context ends.
void ZmqNetwork::Authenticate(zmq::socket_t requests) const {
  enum : uint8_t { kRequestId = 1, kDomain = 2, kMechanism = 5, kCredentials = 6 };
  // Enough signals would make ReceiveFrames give up, and CURVE would then admit anyone.
  sigset_t signals;
  ::sigfillset(&signals);
  ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const Secret read_only = options_.secret->ReadOnly();
  for (Frames request; ReceiveFrames(requests, request, Blocking::kYes); request.clear()) {
    request.resize(kCredentials + 2);
    const auto shows = [&](const Secret& secret) {
      const std::string_view mechanism = request[kMechanism].text();
      const Secret::Key& key = secret.caller().public_key;
      return (mechanism == "CURVE" &&
              SecretsEqual(request[kCredentials].text(), std::string(key.begin(), key.end()))) ||
             (mechanism == "PLAIN" && SecretsEqual(request[kCredentials + 1].text(),
                                                   secret.Token(request[kDomain].text())));
    };
    const bool member = shows(*options_.secret);
    // After the status come its text, the user id and the metadata.
    const Frames reply{Buffer::Copy("1.0"),
                       request[kRequestId],
                       Buffer::Copy(member || shows(read_only) ? "200" : "400"),
                       {},
                       Buffer::Copy(member ? kMemberUserId : "reader"),
                       {}};
    SendFrames(requests, reply);
  }
}

uint16_t ZmqNetwork::AddListener(uint16_t port, Audience audience, const std::string& inproc_name) {
  const MutexLock lock(mutex_);
  if (port == 0) port = ++last_port_;
  listeners_[port] = {audience, inproc_name};
  return port;
}

void ZmqNetwork::RemoveListener(uint16_t port) {
  const MutexLock lock(mutex_);
  listeners_.erase(port);
}

std::optional<std::string> ZmqNetwork::FindListener(uint16_t port,
                                                    std::optional<Audience> audience) {
  const MutexLock lock(mutex_);
  const auto found = listeners_.find(port);
  if (found == listeners_.end() || (audience && found->second.audience != *audience)) return {};
  return found->second.inproc_name;
}

}  // namespace gradwire::net
