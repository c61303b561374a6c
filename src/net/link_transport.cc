#include "net/link_transport.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <utility>

#include "net/negotiator.h"

namespace gradwire::net {
namespace {

// A link's token in the poller is its connection id plus this bit, which no socket's token has.
constexpr uint64_t kLinkFlag = uint64_t{1} << 61;
constexpr uint64_t kHandshakeToken = kLinkFlag;  // No connection has the id 0.
// Handshakes, closing links and unconfirmed bytes are looked at this often, while there are any.
constexpr Duration kCheckInterval = std::chrono::milliseconds(250);
// TCP tries again after 0.2, 0.6 and 1.4 seconds on a short path.
constexpr int kAttemptsOfABrokenLink = 3;

class LinkTransport final : public Transport, private Receiver {
 public:
  LinkTransport(std::unique_ptr<Sockets> sockets, std::shared_ptr<Poller> poller, LinkPolicy policy,
                bool share_memory, Logger& log)
      : poller_(std::move(poller)),
        sockets_(std::move(sockets)),
        negotiator_(*sockets_, *poller_, kHandshakeToken, policy, share_memory, log,
                    std::bind_front(&LinkTransport::Add, this)) {}
  ~LinkTransport() override { Shutdown(); }

  Result<uint16_t> Listen(const Address& address, Audience audience) override {
    negotiator_.OnListening(address, audience);
    return sockets_->Listen(address, audience);
  }

  Result<ConnectionId> Connect(const Address& address, Audience audience) override {
    auto connection = sockets_->Connect(address, audience);
    if (connection.ok()) negotiator_.Offer(*connection, address, audience);
    return connection;
  }

  bool Send(ConnectionId connection, const Frames& frames) override {
    const auto found = links_.find(connection);
    if (found == links_.end())
      return negotiator_.Hold(connection, frames) || sockets_->Send(connection, frames);
    Entry& entry = *found->second;
    entry.link->Send(frames);
    if (entry.link->memory() == nullptr) {
      entry.unconfirmed = true;
      CheckLater();
    }
    return true;
  }

  void Reclaim(ConnectionId connection, Bytes memory) override {
    if (const auto found = links_.find(connection); found != links_.end())
      found->second->link->Reclaim(memory);
  }

  bool IsLinked(ConnectionId connection) const override { return links_.contains(connection); }

  void Close(ConnectionId connection) override {
    negotiator_.NoteClosing(connection);
    Remove(connection);
    sockets_->Close(connection);
  }

  void Shutdown() override {
    while (!links_.empty()) Remove(links_.begin()->first);
    negotiator_.Shutdown();
    sockets_->Shutdown();
  }

  void Probe(const Address& address, std::function<void(Reach)> done) override {
    sockets_->Probe(address, std::move(done));
  }

  void Poll(Receiver& receiver) override {
    receiver_ = &receiver;
    bool handshakes = false;
    for (const epoll_event& event : poller_->events()) {
      handshakes |= event.data.u64 == kHandshakeToken;
      if ((event.data.u64 & kLinkFlag) == 0) continue;
      if (const auto found = links_.find(event.data.u64 & ~kLinkFlag); found != links_.end()) {
        found->second->link->OnEvent(event.events);
        Activate(found->second);
      }
    }
    if (recent_ != nullptr && recent_->link->HasWork()) Activate(recent_);
    if (handshakes) negotiator_.Advance();
    sockets_->Poll(*this);
    // Take one message from each link, so that its reply leaves while the peer sends the next.
    for (const std::shared_ptr<Entry>& entry : active_) {
      if (entry->open) PollLink(entry);
    }
    if (check_due_.load(std::memory_order_relaxed)) CheckIfDue();
    Tidy();
  }

  bool busy() const override {
    return sockets_->busy() || memory_changed_ ||
           std::ranges::any_of(active_, [](const auto& entry) { return entry->link->HasWork(); });
  }
  void Wait(Duration timeout) override {
    sockets_->Wait(check_due_ ? std::min(timeout, kCheckInterval) : timeout);
  }
  void Wake() override { sockets_->Wake(); }

 private:
  struct Entry {
    ConnectionId connection;
    std::shared_ptr<Link> link;
    bool open = true;     // Whether the entry is in links_.
    bool active = false;  // Whether the entry is in active_.
    // Why the ZeroMQ connection closed, and when. The link's last messages may still be on the way.
    Status closed;
    Time closed_at = kNever;
    bool unconfirmed = false;  // The peer's host may lack some of what was sent.
    // These three are set while the link is stalled. It is broken once it has failed
    // `fatal_attempts` times, the last of which came after ZeroMQ had got through.
    bool pinged = false;
    std::optional<int> fatal_attempts;
    bool suspect = false;  // The last check found that many attempts.
  };

  void Add(ConnectionId connection, std::shared_ptr<Link> link, const std::vector<Frames>& first) {
    link->Open(*poller_, connection | kLinkFlag);
    memory_changed_ |= link->memory() != nullptr;
    Activate(links_[connection] = std::make_shared<Entry>(Entry{connection, std::move(link)}));
    for (const Frames& frames : first) Send(connection, frames);
  }

  void Activate(const std::shared_ptr<Entry>& entry) {
    if (!std::exchange(entry->active, true)) active_.push_back(entry);
  }

  void Remove(ConnectionId connection) {
    negotiator_.Forget(connection);
    const auto removed = links_.extract(connection);
    if (removed.empty()) return;
    removed.mapped()->open = false;
    removed.mapped()->link->Close();
    memory_changed_ |= removed.mapped()->link->memory() != nullptr;
  }

  void End(ConnectionId connection, const Status& cause) {
    Remove(connection);
    receiver_->OnClosed(connection, cause);
  }

  void PollLink(const std::shared_ptr<Entry>& polled) {
    const Entry& entry = *polled;
    const Link::Progress progress = entry.link->Poll(entry.connection, *receiver_);
    if (progress == Link::Progress::kDelivered && recent_ != polled) recent_ = polled;
    if (progress == Link::Progress::kEnded) End(entry.connection, ConnectionClosed());
    if (progress != Link::Progress::kMalformed) return;
    Remove(entry.connection);
    receiver_->OnMessage(entry.connection, {});  // The receiver counts this as malformed.
  }

  // What the poller watches changes only here, since Wait reads that while other methods run.
  void Tidy() {
    if (recent_ != nullptr && !recent_->open) recent_.reset();
    poller_->Expect(recent_ != nullptr ? recent_->link->likely() : nullptr);
    std::erase_if(active_, [](const std::shared_ptr<Entry>& entry) {
      entry->active = entry->open && (entry->link->memory() != nullptr || entry->link->HasWork());
      return !entry->active;
    });
    if (!std::exchange(memory_changed_, false)) return;
    std::vector<Poller::Memory*> memory;
    for (const std::shared_ptr<Entry>& entry : active_) {
      if (entry->link->memory() != nullptr) memory.push_back(entry->link->memory());
    }
    poller_->WatchMemory(std::move(memory));
  }

  void OnMessage(ConnectionId connection, const Frames& frames) override {
    const fb::Negotiation* step = StepIn(frames);
    if (step == nullptr) return receiver_->OnMessage(connection, frames);
    const auto found = links_.find(connection);
    if (found == links_.end()) {
      negotiator_.OnStep(connection, *step);
      return CheckLater();
    }
    Entry& entry = *found->second;
    if (step->step() == fb::LinkStep::Ping) {
      sockets_->Send(connection, StepMessage({.step = fb::LinkStep::Pong}));
    } else if (step->step() == fb::LinkStep::Pong && entry.pinged) {
      const int attempts = entry.link->FailedAttempts().value_or(0);
      entry.fatal_attempts = std::max(attempts + 1, kAttemptsOfABrokenLink);
    } else if (step->step() == fb::LinkStep::Broken) {
      Break(connection);
    }
  }

  void OnClosed(ConnectionId connection, const Status& cause) override {
    const auto found = links_.find(connection);
    if (found == links_.end()) return End(connection, cause);
    // The link nearly always ends by itself. It does not if a child of the dead peer holds it open.
    found->second->closed = cause;
    found->second->closed_at = SystemClock().Now();
    CheckLater();
  }

  void CheckLater() { check_due_.store(true, std::memory_order_relaxed); }

  void CheckIfDue() {
    const Time now = SystemClock().Now();
    if (now < next_check_) return;
    next_check_ = now + kCheckInterval;
    check_due_ = negotiator_.Expire(now);
    std::vector<std::shared_ptr<Entry>> watched;
    for (const auto& [connection, entry] : links_) {
      if (entry->unconfirmed || !entry->closed.ok()) watched.push_back(entry);
    }
    for (const std::shared_ptr<Entry>& entry : watched) {
      if (!entry->open) continue;
      if (entry->closed.ok()) {
        CheckProgress(*entry);
      } else if (now - entry->closed_at >= kCheckInterval) {
        End(entry->connection, entry->closed);
      } else {
        CheckLater();
      }
    }
  }

  // Finds a link that a firewall has begun to drop, as against a peer or a network that is down.
  void CheckProgress(Entry& entry) {
    const std::optional<int> attempts = entry.link->FailedAttempts();
    entry.unconfirmed = attempts.has_value();
    if (attempts) CheckLater();
    if (attempts.value_or(0) == 0) {
      entry.pinged = entry.suspect = false;
      entry.fatal_attempts.reset();
    } else if (!std::exchange(entry.pinged, true)) {
      sockets_->Send(entry.connection, StepMessage({.step = fb::LinkStep::Ping}));
    } else if (entry.fatal_attempts && attempts >= entry.fatal_attempts &&
               std::exchange(entry.suspect, true)) {
      if ((entry.connection & kAccepted) != 0)
        sockets_->Send(entry.connection, StepMessage({.step = fb::LinkStep::Broken}));
      Break(entry.connection);
    }
  }

  void Break(ConnectionId connection) {
    negotiator_.NoteBroken(connection);
    End(connection, {Code::kUnavailable, "its direct link has stopped carrying data"});
  }

  const std::shared_ptr<Poller> poller_;
  const std::unique_ptr<Sockets> sockets_;
  Negotiator negotiator_;
  std::map<ConnectionId, std::shared_ptr<Entry>> links_;
  // The links that may have work. One through memory stays here, and so alive, until Tidy has taken
  // it from the poller. Only Poll changes this list.
  std::vector<std::shared_ptr<Entry>> active_;
  std::shared_ptr<Entry>
      recent_;  // The link of the last message, which is likely to bring the next.
  bool memory_changed_ = false;
  std::atomic<bool> check_due_ = false;  // Wait reads this while other methods run.
  Time next_check_;
  Receiver* receiver_ = nullptr;  // This is valid during Poll.
};

}  // namespace

std::unique_ptr<Transport> NewLinkTransport(std::unique_ptr<Sockets> sockets,
                                            std::shared_ptr<Poller> poller, LinkPolicy policy,
                                            bool share_memory, Logger& log) {
  return std::make_unique<LinkTransport>(std::move(sockets), std::move(poller), policy,
                                         share_memory, log);
}

}  // namespace gradwire::net
