#include "net/shm/shared_memory_transport.h"

#include <algorithm>
#include <map>
#include <utility>

#include "net/shm/shared_link.h"
#include "schemas/shared_memory_generated.h"
#include "wire/codec.h"

namespace gradwire::net {
namespace {

// A link's token in the poller is its connection id plus this bit, which no socket's token has.
constexpr uint64_t kLinkFlag = uint64_t{1} << 61;

Frames InvitationMessage(uint64_t socket, uint64_t token, bool accepted) {
  flatbuffers::FlatBufferBuilder builder;
  fb::FinishInvitationBuffer(
      builder, fb::CreateInvitation(builder, Ring::kVersion, socket, token, accepted));
  return {Buffer::Copy(wire::Finished(builder))};
}

class SharedMemoryTransport final : public Transport, private Receiver, private Poller::Memory {
 public:
  SharedMemoryTransport(std::unique_ptr<Transport> sockets, std::shared_ptr<Poller> poller,
                        SharingPolicy policy, Logger& log)
      : sockets_(std::move(sockets)),
        poller_(std::move(poller)),
        policy_(std::move(policy)),
        log_(log) {
    poller_->WatchMemory(*this);
  }
  ~SharedMemoryTransport() override { Shutdown(); }

  Result<uint16_t> Listen(const Address& address, Audience audience) override {
    policy_.accepts &= audience != kControl;
    return sockets_->Listen(address, audience);
  }

  Result<ConnectionId> Connect(const Address& address, Audience audience) override {
    auto connection = sockets_->Connect(address, audience);
    if (!connection.ok() || !policy_.invites(address, audience)) return connection;
    auto invitation = SharedLink::Invite();
    if (!invitation.ok()) {
      NotShared(invitation.status());
    } else {
      sockets_->Send(*connection, InvitationMessage(invitation->socket, invitation->token, false));
      invited_.emplace(*connection, Invited{std::move(*invitation)});
    }
    return connection;
  }

  bool Send(ConnectionId connection, const Frames& frames) override {
    if (const auto found = links_.find(connection); found != links_.end() && found->second.joined) {
      SharedLink& link = *found->second.link;
      // As with ZeroMQ, a message that is too large ends its connection.
      if (!link.Send(frames)) link.HangUp();
      return true;
    }
    const auto invited = invited_.find(connection);
    if (invited == invited_.end()) return sockets_->Send(connection, frames);
    invited->second.held.push_back(frames);
    return true;
  }

  bool SharesMemory(ConnectionId connection) const override { return links_.contains(connection); }

  void Close(ConnectionId connection) override {
    Unlink(connection);
    sockets_->Close(connection);
  }

  void Shutdown() override {
    while (!links_.empty()) Unlink(links_.begin()->first);
    invited_.clear();
    policy_ = {};
    sockets_->Shutdown();
  }

  void Probe(const Address& address, std::function<void(Reach)> done) override {
    sockets_->Probe(address, std::move(done));
  }

  void Poll(Receiver& receiver) override {
    receiver_ = &receiver;
    for (const epoll_event& event : poller_->events()) {
      if ((event.data.u64 & kLinkFlag) != 0) OnLinkSocket(event.data.u64 & ~kLinkFlag);
    }
    sockets_->Poll(*this);
    if (std::exchange(links_changed_, false)) {
      watched_.clear();
      for (const auto& [connection, entry] : links_) watched_.emplace_back(connection, entry.link);
    }
    // Take one message from each link, so that its reply leaves while the peer sends the next.
    for (const auto& [connection, link] : watched_) {
      link->Flush();
      if (link->readable()) Deliver(connection, *link);
    }
  }

  bool busy() const override { return sockets_->busy() || links_changed_ || HasWork(); }
  void Wait(Duration timeout) override { sockets_->Wait(timeout); }
  void Wake() override { sockets_->Wake(); }

 private:
  struct Invited {
    SharedLink::Invitation invitation;
    std::vector<Frames> held;  // Messages that wait for the answer to the invitation.
  };
  struct Link {
    std::shared_ptr<SharedLink> link;
    bool joined = false;  // A listener learns from the first message that the caller has joined.
  };

  void OnMessage(ConnectionId connection, const Frames& frames) override {
    const auto* invitation = frames.size() == 1 ? wire::Verify<fb::Invitation>(
                                                      frames[0].text(), fb::InvitationIdentifier())
                                                : nullptr;
    if (invitation != nullptr && (connection & kAccepted) != 0) {
      Answer(connection, *invitation);
    } else if (invitation != nullptr && invited_.contains(connection)) {
      OnAnswer(connection, invitation->accepted());
    } else {
      receiver_->OnMessage(connection, frames);
    }
  }

  void OnClosed(ConnectionId connection, const Status& cause) override {
    DeliverRest(connection);
    Unlink(connection);
    receiver_->OnClosed(connection, cause);
  }

  void Answer(ConnectionId connection, const fb::Invitation& invitation) {
    const bool accepted =
        policy_.accepts && invitation.version() == Ring::kVersion && !links_.contains(connection) &&
        Add(connection, SharedLink::Accept(invitation.socket(), invitation.token()));
    sockets_->Send(connection, InvitationMessage(0, 0, accepted));
  }

  void OnAnswer(ConnectionId connection, bool accepted) {
    const Invited invited = std::move(invited_.extract(connection).mapped());
    if (accepted) Add(connection, SharedLink::Join(invited.invitation));
    for (const Frames& frames : invited.held) Send(connection, frames);
  }

  bool Add(ConnectionId connection, const Result<std::shared_ptr<SharedLink>>& link) {
    if (!link.ok()) {
      NotShared(link.status());
      return false;
    }
    links_[connection] = {*link, /*joined=*/(connection & kAccepted) == 0};
    links_changed_ = true;
    poller_->Watch((*link)->descriptor(), connection | kLinkFlag);
    return true;
  }

  void NotShared(const Status& cause) {
    log_.Repeating(LogLevel::kInfo, "memory_not_shared", {{"cause", cause.message()}});
  }

  // Removes a connection's link or invitation. Returns whether the caller had joined the link.
  bool Unlink(ConnectionId connection) {
    invited_.erase(connection);
    const auto entry = links_.extract(connection);
    if (entry.empty()) return false;
    poller_->Forget(entry.mapped().link->descriptor());
    entry.mapped().link->HangUp();
    links_changed_ = true;
    return entry.mapped().joined;
  }

  void OnLinkSocket(ConnectionId connection) {
    const auto found = links_.find(connection);
    if (found == links_.end() || found->second.link->DrainSocket()) return;
    DeliverRest(connection);
    if (Unlink(connection)) receiver_->OnClosed(connection, ConnectionClosed());
  }

  // Passes one message to the receiver. Returns false if the link has ended.
  bool Deliver(ConnectionId connection, SharedLink& link) {
    const auto found = links_.find(connection);
    if (found == links_.end()) return false;
    found->second.joined = true;
    if (!link.Peek(frames_)) {
      frames_.clear();
      Unlink(connection);
      receiver_->OnMessage(connection, frames_);  // The receiver counts this as malformed.
      return false;
    }
    receiver_->OnLentMessage(connection, frames_);
    frames_.clear();
    link.Pop();
    return true;
  }

  // Delivers what a departed peer had written, up to one lap, in case the peer is still writing.
  void DeliverRest(ConnectionId connection) {
    const auto found = links_.find(connection);
    if (found == links_.end()) return;
    const std::shared_ptr<SharedLink> link = found->second.link;
    for (size_t left = Ring::kLapBytes / 64; left > 0 && link->readable(); --left) {
      if (!Deliver(connection, *link)) return;
    }
  }

  bool InUse() const override { return !watched_.empty(); }
  bool HasWork() const override {
    return std::ranges::any_of(watched_, [](const auto& entry) { return entry.second->HasWork(); });
  }
  void SetSleeping(bool sleeping) override {
    for (const auto& [connection, link] : watched_) link->SetSleeping(sleeping);
  }

  const std::unique_ptr<Transport> sockets_;
  const std::shared_ptr<Poller> poller_;
  SharingPolicy policy_;
  Logger& log_;
  std::map<ConnectionId, Invited> invited_;
  std::map<ConnectionId, Link> links_;
  bool links_changed_ = false;

  // Only Poll changes these fields, since Wait reads watched_ while other methods run.
  std::vector<std::pair<ConnectionId, std::shared_ptr<SharedLink>>> watched_;
  Receiver* receiver_ = nullptr;
  Frames frames_;
};

}  // namespace

std::unique_ptr<Transport> NewSharedMemoryTransport(std::unique_ptr<Transport> sockets,
                                                    std::shared_ptr<Poller> poller,
                                                    SharingPolicy policy, Logger& log) {
  return std::make_unique<SharedMemoryTransport>(std::move(sockets), std::move(poller),
                                                 std::move(policy), log);
}

}  // namespace gradwire::net
