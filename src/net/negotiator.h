#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "base/log.h"
#include "net/network.h"
#include "net/shm/shared_link.h"
#include "net/sockets.h"
#include "net/tcp/handshake.h"
#include "schemas/link_generated.h"

namespace gradwire::net {

// A direct link's port is this far above a ZeroMQ port that the user has chosen. The ports just
// above belong to a server's lanes, and often to other nodes.
inline constexpr int kDirectPortOffset = 100;

// Returns the step that a message holds, or null if it is an ordinary message.
const fb::Negotiation* StepIn(const Frames& frames);
Frames StepMessage(const fb::NegotiationT& step);

// Moves one transport's connections to links, by the steps of schemas/link.fbs. A connection stays
// on ZeroMQ until both ends have its link, and for good if anything fails.
class Negotiator {
 public:
  // Takes a connection's link, and the messages that must be the first on it.
  using Switched = std::function<void(ConnectionId, std::shared_ptr<Link>, std::vector<Frames>)>;

  // The handshakes' descriptors report to `poller` under `token`.
  Negotiator(Sockets& sockets, Poller& poller, uint64_t token, LinkPolicy policy, bool share_memory,
             Logger& log, Switched switched);

  // `address` has port 0 unless the user chose the port.
  void OnListening(const Address& address, Audience audience);
  void Offer(ConnectionId connection, const Address& address, Audience audience);
  void OnStep(ConnectionId connection, const fb::Negotiation& step);
  // Keeps a message if its connection is in the middle of the switch, and returns whether it did.
  bool Hold(ConnectionId connection, const Frames& frames);
  // Call this whenever the poller reports the token.
  void Advance();
  // Gives up the handshakes that have taken too long. Returns whether any are left.
  bool Expire(Time now);
  // Logs why a direct link does not work, and offers that peer no other.
  void NoteBroken(ConnectionId connection);
  // Logs a link that is still being dialled when its caller is done with the connection.
  void NoteClosing(ConnectionId connection);
  void Forget(ConnectionId connection);
  void Shutdown();

 private:
  struct Negotiation {
    std::optional<SharedLink::Invitation> invitation;
    std::optional<Dialer> dialer;
    Address door;                // Where the dialer calls.
    Time began = kNever;         // When the ticket was issued or received, until it has been used.
    std::shared_ptr<Link> link;  // A caller that has its link has sent its Switch.
    std::vector<Frames> held;
  };

  void SendOffer(ConnectionId connection, bool with_memory);
  void Answer(ConnectionId connection, const fb::Negotiation& offer);
  void OnAnswer(ConnectionId connection, Negotiation& negotiation, const fb::Negotiation& answer);
  void Dial(ConnectionId connection, Negotiation& negotiation);
  void BeginSwitch(ConnectionId connection, Negotiation& negotiation, std::shared_ptr<Link> link);
  void Decline(ConnectionId connection, std::string cause = {});
  void End(ConnectionId connection);
  void NotShared(const Status& cause);
  void NotDirect(const Address& peer, std::string_view cause);

  Sockets& sockets_;
  Poller& poller_;
  const uint64_t token_;
  const LinkPolicy policy_;
  const bool share_memory_;
  Logger& log_;
  const Switched switched_;

  bool answers_ = false;  // The transport listens, and not for the scheduler.
  Address own_;           // Where it listens. The port is 0 unless the user chose it.
  Doorkeeper doorkeeper_{poller_, token_};
  std::map<ConnectionId, Negotiation> negotiations_;
  std::map<ConnectionId, std::pair<Address, Audience>> called_;  // The connections with an offer.
  std::set<Audience> avoided_;  // The peers to which a direct link has broken.
};

}  // namespace gradwire::net
