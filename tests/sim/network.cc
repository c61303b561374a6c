#include "sim/network.h"

#include <algorithm>
#include <array>
#include <deque>

namespace gradwire::sim {

using net::ConnectionId;
using net::Frames;

struct Network::Link {
  struct End {
    Socket* socket = nullptr;
    std::string host;
    ConnectionId id = 0;
    Time last_arrival{};
  };
  std::array<End, 2> ends;  // The caller's end is first, and the listener's is second.
  bool accepted = false;
  std::vector<Frames> queued;  // These messages were sent before the link was accepted.
};

class Network::Socket final : public net::Transport {
 public:
  Socket(Network& network, std::string host, std::shared_ptr<const bool> alive)
      : network_(network),
        simulation_(network.simulation_),
        host_(std::move(host)),
        alive_(std::move(alive)) {}
  ~Socket() override { Shutdown(); }

  Result<uint16_t> Listen(const Address& address, net::Audience /*audience*/) override {
    const uint16_t port = address.port != 0 ? address.port : ++network_.last_port_;
    address_ = Address{host_, port}.ToString();
    network_.listeners_[address_] = this;
    while (const auto waiting = network_.unanswered_.extract(address_)) {
      if (const auto link = waiting.mapped().lock()) Accept(link);
    }
    return port;
  }

  Result<ConnectionId> Connect(const Address& address, net::Audience /*audience*/) override {
    const auto link = links_[++last_id_] = std::make_shared<Link>();
    link->ends[0] = {this, host_, last_id_};
    const auto listener = network_.listeners_.find(address.ToString());
    if (listener != network_.listeners_.end()) {
      listener->second->Accept(link);
    } else {
      network_.unanswered_.emplace(address.ToString(), link);
    }
    return link->ends[0].id;
  }

  bool Send(ConnectionId connection, const Frames& given) override {
    const Frames frames = net::Owned(given);
    const auto found = links_.find(connection);
    if (found == links_.end()) return false;
    if (!found->second->accepted) {
      found->second->queued.push_back(frames);
    } else if (*alive_) {
      Carry(found->second, OtherSide(connection), frames);
    }
    return true;
  }

  void Close(ConnectionId connection) override {
    const auto entry = links_.extract(connection);
    if (entry.empty()) return;
    const std::shared_ptr<Link>& link = entry.mapped();
    const int side = OtherSide(connection);
    link->ends[1 - side].socket = nullptr;
    if (!link->accepted || network_.IsCut(host_, link->ends[side].host) ||
        simulation_.random.Chance(network_.faults.unannounced_close)) {
      return;
    }
    simulation_.After(InOrder(link->ends[side]), [link, side] {
      const Link::End& end = link->ends[side];
      if (end.socket == nullptr) return;
      end.socket->Deliver([id = end.id](net::Receiver& receiver) {
        receiver.OnClosed(id, {Code::kUnavailable, "the connection closed"});
      });
      if (side == 1) end.socket->Close(end.id);
    });
  }

  void Shutdown() override {
    network_.listeners_.erase(std::exchange(address_, {}));
    while (!links_.empty()) Close(links_.begin()->first);
    inbox_.clear();
  }

  void Probe(const Address& address, std::function<void(net::Reach)> done) override {
    const bool cut = network_.IsCut(host_, address.host) || network_.IsCut(address.host, host_);
    const net::Reach reach = cut ? net::Reach::kUnknown
                             : network_.listeners_.contains(address.ToString())
                                 ? net::Reach::kListening
                                 : net::Reach::kRefused;
    simulation_.After(
        cut ? std::chrono::seconds(1) : simulation_.random.UpTo(2 * network_.faults.delay),
        [this, alive = alive_, reach, done = std::move(done)] {
          if (*alive) Deliver([done, reach](net::Receiver&) { done(reach); });
        });
  }

  void Poll(net::Receiver& receiver) override {
    while (!inbox_.empty()) {
      const auto deliver = std::move(inbox_.front());
      inbox_.pop_front();
      deliver(receiver);
    }
  }
  bool busy() const override { return !inbox_.empty(); }
  void Wait(Duration timeout) override {
    simulation_.RunUntil([this] { return busy(); }, timeout);
  }
  void Wake() override { simulation_.Rouse(*this); }

 private:
  static int OtherSide(ConnectionId connection) {
    return (connection & net::kAccepted) != 0 ? 0 : 1;
  }

  void Deliver(std::function<void(net::Receiver&)> arrival) {
    inbox_.push_back(std::move(arrival));
    Wake();
  }

  void Accept(const std::shared_ptr<Link>& link) {
    link->ends[1] = {this, host_, ++last_id_ | net::kAccepted};
    link->accepted = true;
    links_[link->ends[1].id] = link;
    for (const Frames& frames : std::exchange(link->queued, {})) Carry(link, 1, frames);
  }

  Duration InOrder(Link::End& to) {
    to.last_arrival = std::max(to.last_arrival,
                               simulation_.Now() + simulation_.random.UpTo(network_.faults.delay));
    return to.last_arrival - simulation_.Now();
  }

  void Carry(const std::shared_ptr<Link>& link, int side, const Frames& frames) {
    const auto held = network_.held_.find({link->ends[1 - side].host, link->ends[side].host});
    if (held != network_.held_.end() &&
        (!held->second.sends.empty() || held->second.first(frames))) {
      held->second.sends.emplace_back([link, side, frames] {
        if (Socket* sender = link->ends[1 - side].socket) sender->Carry(link, side, frames);
      });
      return;
    }
    Random& random = simulation_.random;
    const Faults& odds = network_.faults;
    if (network_.IsCut(link->ends[1 - side].host, link->ends[side].host) ||
        random.Chance(odds.loss))
      return;
    for (int copies = random.Chance(odds.duplication) ? 2 : 1; copies > 0; --copies) {
      const Duration late =
          random.Chance(odds.reordering) ? random.UpTo(std::chrono::milliseconds(300)) : Duration();
      simulation_.After(InOrder(link->ends[side]) + late, [link, side, frames = frames,
                                                           &simulation = simulation_]() mutable {
        const Link::End& end = link->ends[side];
        if (end.socket == nullptr) return;
        simulation.Mark(end.id + frames.back().size());
        end.socket->Deliver([id = end.id, frames = std::move(frames)](net::Receiver& receiver) {
          receiver.OnMessage(id, frames);
        });
      });
    }
  }

  Network& network_;
  Simulation& simulation_;
  const std::string host_;
  const std::shared_ptr<const bool> alive_;
  std::string address_;
  std::map<ConnectionId, std::shared_ptr<Link>> links_;
  ConnectionId last_id_ = 0;
  std::deque<std::function<void(net::Receiver&)>> inbox_;
};

std::unique_ptr<net::Transport> Network::NewTransport(std::string host,
                                                      std::shared_ptr<const bool> alive) {
  return std::make_unique<Socket>(*this, std::move(host), std::move(alive));
}

void Network::Cut(const std::string& from, const std::string& to, Duration length) {
  cut_until_[{from, to}] = simulation_.Now() + length;
}

void Network::Heal() {
  cut_until_.clear();
  faults = {.delay = faults.delay};
}

void Network::Hold(const std::string& from, const std::string& to, Match first) {
  held_[{from, to}].first = std::move(first);
}

bool Network::Holds(const std::string& from, const std::string& to) const {
  return held_.contains({from, to}) && !held_.at({from, to}).sends.empty();
}

void Network::Release(const std::string& from, const std::string& to) {
  const auto held = held_.extract({from, to});
  for (size_t i = 0; held && i < held.mapped().sends.size(); ++i) held.mapped().sends[i]();
}

bool Network::IsCut(const std::string& from, const std::string& to) const {
  if (cut_until_.empty()) return false;
  const auto cut = cut_until_.find({from, to});
  return cut != cut_until_.end() && simulation_.Now() < cut->second;
}

}  // namespace gradwire::sim
