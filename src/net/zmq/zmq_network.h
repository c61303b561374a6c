#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "base/mutex.h"
#include "net/network.h"
#include "net/poller.h"
#include "net/sockets.h"

namespace gradwire::net {

// The "User-Id" of the messages from a caller that has shown the job's whole secret. ZeroMQ takes
// it from the authenticator, whatever properties the caller sends.
inline constexpr std::string_view kMemberUserId = "member";

// Methods that make or change sockets throw zmq::error_t.
class ZmqNetwork final : public Network, public std::enable_shared_from_this<ZmqNetwork> {
 public:
  explicit ZmqNetwork(const NetworkOptions& options);
  ~ZmqNetwork() override;

  const NetworkOptions& options() const override { return options_; }
  Result<std::unique_ptr<Transport>> NewTransport(Logger& log, LinkPolicy policy) override;

  zmq::context_t& context() { return context_; }
  std::string NewInprocName() { return "inproc://" + std::to_string(++last_name_); }
  // Returns a ROUTER or a DEALER with every option set, security included.
  zmq::socket_t NewSocket(zmq::socket_type type, Audience audience);

  // These keep the list of listeners that inproc:// can reach. Adding port 0 picks an unused port.
  uint16_t AddListener(uint16_t port, Audience audience, const std::string& inproc_name);
  void RemoveListener(uint16_t port);
  // Returns the listener's inproc:// name. Any audience matches if none is given.
  std::optional<std::string> FindListener(uint16_t port, std::optional<Audience> audience);

 private:
  struct Listener {
    Audience audience;
    std::string inproc_name;
  };

  void Secure(zmq::socket_t& socket, bool listens, Audience audience) const;
  void Authenticate(zmq::socket_t requests) const;

  const NetworkOptions options_;
  zmq::context_t context_;
  std::thread authenticator_;
  std::atomic<uint64_t> last_name_ = 0;

  Mutex mutex_;
  std::map<uint16_t, Listener> listeners_ GW_GUARDED_BY(mutex_);
  uint16_t last_port_ GW_GUARDED_BY(mutex_) = 1;  // An in-process scheduler has port 1.
};

// Makes the transport of zmq_transport.cc: one ROUTER that listens, and a DEALER for each peer.
std::unique_ptr<Sockets> NewZmqTransport(std::shared_ptr<ZmqNetwork> network,
                                         std::shared_ptr<Poller> poller, Logger& log);

}  // namespace gradwire::net
