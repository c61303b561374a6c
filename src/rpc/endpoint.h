#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "base/world.h"
#include "rpc/loop.h"
#include "rpc/message.h"
#include "rpc/session.h"
#include "rpc/tracker.h"

namespace gradwire::rpc {

// Makes calls and answers them, on one loop. Each call is attempted once.
class Endpoint final : private net::Receiver {
 public:
  using Handler = std::function<void(const Origin&, Message&&)>;
  using Gate = std::function<Status(const Origin&, const Message&)>;

  Endpoint(Loop& loop, World& world, Identity self);
  Endpoint(const Endpoint&) = delete;
  ~Endpoint() override;

  Loop& loop() { return loop_; }
  World& world() { return world_; }
  const Identity& self() const { return shared_.self; }
  const Tracker& tracker() const { return tracker_; }
  const Tracer& tracer() const { return tracer_; }
  void SetId(NodeId id) { shared_.self.id = id; }

  // `call` must not be pending. The caller reads the clock for `period`, since that is much of what
  // a call costs.
  void Start(Call& call, const Peer& peer, Message&& request, const Period& period);
  // Fails the calls to a peer and drops its connection, with whatever is queued on it.
  void Disconnect(const Peer& peer, const Status& cause);
  // Disconnects from a peer whose reply is overdue.
  void DisconnectSilent(const Peer& peer) {
    Disconnect(peer, {Code::kUnavailable, "it does not answer"});
  }
  // Returns how many bytes wait for room in the peer's window.
  uint64_t QueuedBytes(const Peer& peer) const;
  // Returns the size of the peer's window, in bytes of requests and of their expected replies.
  uint64_t WindowBytes(const Peer& peer) const;
  bool IsLinked(const Peer& peer) const;

  // If `hold` is set, each request must be answered exactly once. While such requests take up too
  // much memory unanswered, their senders get no new credit.
  void Handle(Method method, Handler handler, bool hold = false);
  // A gate sees each request before its handler is looked up, and may add handlers. A request that
  // it refuses is answered with that error.
  void SetGate(Gate gate) { gate_ = std::move(gate); }
  void Reply(const Origin& origin, Result<Message>&& reply);
  // `listener` runs when a caller's connection closes. That is a hint: it may come late or never.
  void OnCallerLost(std::function<void(uint64_t incarnation)> listener) {
    caller_lost_ = std::move(listener);
  }
  // Counts and logs a message that could not be used.
  void Drop(const Status& cause);

  // Sends at once the messages that would otherwise wait for the end of the turn.
  void Flush();
  // Fails every pending and future call. Connections stay open, and requests are still answered.
  void FailCalls(const Status& cause);
  // Fails calls as FailCalls does, and then closes every connection and the transport.
  void Shutdown(const Status& cause);

 private:
  friend class Call;
  using ConnectionId = net::ConnectionId;
  using PeerKey = std::tuple<uint64_t, uint16_t, std::string>;  // Incarnation, port and host.

  struct Connection {
    Connection(Session::Shared& shared, ConnectionId number, Peer other, Time now)
        : id(number), peer(std::move(other)), session(shared, id, peer.incarnation), heard(now) {}
    bool accepted() const { return (id & net::kAccepted) != 0; }

    const ConnectionId id;
    const Peer peer;
    NodeId node;  // The node that this endpoint calls, for the log.
    Session session;
    Time heard;
    Time pinged = kNever;  // When the unanswered ping was sent, if there is one.
    size_t calls = 0;      // How many calls are pending on this connection.
    uint64_t held_bytes = 0;
    bool flush_due = false;  // Whether the connection is in flush_due_.
  };

  void OnMessage(ConnectionId id, const net::Frames& frames) override;
  std::span<std::byte> Place(ConnectionId id, const net::Frames& earlier, size_t bytes) override;
  void OnClosed(ConnectionId id, const Status& cause) override { Close(id, cause); }
  Status CheckAddressee(const wire::Header& header) const;
  Status Receive(ConnectionId id);
  void Dispatch(Connection& connection, Envelope& envelope);
  void Reset(ConnectionId id, const Status& cause);

  // A reply, a timeout, a cancellation, a lost peer and shutdown all leave through Remove, so each
  // call completes once and anything later is ignored. `connection` is null if it has gone.
  void Remove(Call& call, Connection* connection, const Result<Message>& result);
  // Removes a call that has no reply, and returns the error that it ends with.
  Status GiveUp(Call& call, Connection* connection, const Status& cause);
  void Reclaim(Call& call, Connection& connection);

  Connection* Find(ConnectionId id);
  Connection* Find(const Peer& peer) const;
  Result<Connection*> Open(const Peer& peer);
  void Close(ConnectionId id, Status cause);  // A callback may destroy the caller's `cause`.
  void GrantCredit(Connection& connection);
  void FlushNow(Connection& connection, Time now);
  void FlushLater(Connection& connection);
  void CheckConnections();

  Loop& loop_;
  World& world_;
  Session::Shared shared_;
  Tracer tracer_;
  Tracker tracker_;
  Timer check_timer_;
  Status refusal_;  // Once this is an error, every new call fails with it.

  Gate gate_;
  std::map<Method, std::pair<Handler, bool>> handlers_;  // The flag is `hold`.
  std::function<void(uint64_t)> caller_lost_;
  std::map<ConnectionId, Connection> connections_;
  std::map<PeerKey, Connection*, std::less<>> opened_;
  mutable Connection* recent_ = nullptr;  // The last one found, since calls come in runs.
  std::vector<ConnectionId> flush_due_;
  std::set<ConnectionId> starved_;  // Callers that were denied credit. Each Reply looks again.
  uint64_t held_bytes_ = 0;
  wire::ReadMessage read_;  // The message that is being dispatched.
};

}  // namespace gradwire::rpc
