#pragma once

#include <map>
#include <memory>
#include <string>

#include "net/transport.h"
#include "sim/simulation.h"

namespace gradwire::sim {

// This network is worse than TCP: it also loses, repeats and reorders a live connection's messages.
class Network {
 public:
  struct Faults {
    double loss = 0;
    double duplication = 0;
    double reordering = 0;
    double unannounced_close = 0;
    Duration delay = std::chrono::microseconds(100);
  };

  explicit Network(Simulation& simulation) : simulation_(simulation) {}

  // The transport sends nothing once `alive` is false.
  std::unique_ptr<net::Transport> NewTransport(std::string host, std::shared_ptr<const bool> alive);
  // Drops what `from` sends to `to`, for a while. The other direction still works.
  void Cut(const std::string& from, const std::string& to, Duration length);
  void Heal();
  // Keeps back what `from` sends to `to`, from the first message that `first` accepts. All later
  // messages wait too, as they would on a connection, and are lost if their sender dies.
  using Match = std::function<bool(const net::Frames&)>;
  void Hold(const std::string& from, const std::string& to, Match first);
  bool Holds(const std::string& from, const std::string& to) const;
  void Release(const std::string& from, const std::string& to);

  Faults faults;

 private:
  class Socket;
  struct Link;
  struct Held {
    Match first;
    std::vector<Task> sends;
  };

  bool IsCut(const std::string& from, const std::string& to) const;

  Simulation& simulation_;
  std::map<std::string, Socket*> listeners_;
  std::multimap<std::string, std::weak_ptr<Link>> unanswered_;  // The key is the awaited address.
  std::map<std::pair<std::string, std::string>, Time> cut_until_;
  std::map<std::pair<std::string, std::string>, Held> held_;
  uint16_t last_port_ = 1000;
};

}  // namespace gradwire::sim
