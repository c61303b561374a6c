#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <zmq.hpp>

#include "net/network.h"

namespace gradwire::net {

// Methods that make or change sockets throw zmq::error_t.
class ZmqNetwork final : public Network, public std::enable_shared_from_this<ZmqNetwork> {
 public:
  explicit ZmqNetwork(const NetworkOptions& options);
  ~ZmqNetwork() override;

  const NetworkOptions& options() const override { return options_; }
  Result<std::unique_ptr<Transport>> NewTransport(Logger& log) override;

  zmq::context_t& context() { return context_; }
  std::string NewInprocName();
  // A ROUTER or a DEALER with every option set, security included.
  zmq::socket_t NewSocket(zmq::socket_type type, Audience audience);

  // The listeners that this process can reach over inproc://. Adding port 0 picks an unused one.
  uint16_t AddListener(uint16_t port, Audience audience, const std::string& inproc_name);
  void RemoveListener(uint16_t port);
  // Any audience matches if none is given.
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

  std::mutex mutex_;  // Guards what follows.
  std::map<uint16_t, Listener> listeners_;
  uint16_t last_port_ = 1;  // An in-process scheduler has port 1.
  uint64_t last_name_ = 0;
};

}  // namespace gradwire::net
