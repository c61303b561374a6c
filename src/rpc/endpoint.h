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
  ~Endpoint() override { loop_.SetReceiver(nullptr); }

  Loop& loop() { return loop_; }
  World& world() { return world_; }
  const Identity& self() const { return shared_.self; }
  const Tracker& tracker() const { return tracker_; }
  const Tracer& tracer() const { return tracer_; }
  void SetId(NodeId id) { shared_.self.id = id; }

  // `done` never runs inside this call. An error from the connection names the peer; one from the
  // peer's handler is passed on as it is.
  CallId Call(const Peer& peer, Message request, Time deadline, Done done) {
    return Call(peer, std::move(request), {loop_.Now(), deadline}, std::move(done));
  }
  // This form is for a caller that has just read the clock, which is much of what a call costs.
  CallId Call(const Peer& peer, Message&& request, Period period, Done&& done);
  // Completes a pending call with `cause`.
  void Cancel(CallId call, const Status& cause);
  // Cancels a call without running its `done`.
  void Abandon(CallId call);
  // Fails the calls to a peer and drops its connection, with whatever is queued on it.
  void Disconnect(const Peer& peer, const Status& cause);
  // Disconnects from a peer whose reply is overdue.
  void DisconnectSilent(const Peer& peer) {
    Disconnect(peer, {Code::kUnavailable, "it does not answer"});
  }
  // Returns how many bytes wait for room in the peer's window.
  uint64_t QueuedBytes(const Peer& peer) const;
  bool SharesMemory(const Peer& peer) const;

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

  void OnMessage(ConnectionId id, const net::Frames& frames) override {
    OnRead(id, wire::ReadFrames(frames, read_));
  }
  void OnLentMessage(ConnectionId id, const net::Frames& frames) override {
    OnRead(id, wire::ReadLentFrames(frames, read_));
  }
  void OnRead(ConnectionId id, Status status);
  void OnClosed(ConnectionId id, const Status& cause) override { Close(id, cause); }
  Status CheckAddressee(const wire::Header& header) const;
  Status Receive(ConnectionId id);
  void Dispatch(Connection& connection, Envelope& envelope);
  void Reset(ConnectionId id, const Status& cause);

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

// A call that is abandoned when this object is destroyed, so its callback may refer to the owner.
class ScopedCall {
 public:
  ScopedCall() = default;
  ScopedCall(Endpoint& endpoint, const Peer& peer, Message request, Duration timeout, Done done) {
    const Time deadline = Later(endpoint.loop().Now(), timeout);
    call_ = {&endpoint, {endpoint.Call(peer, std::move(request), deadline, std::move(done))}};
  }

 private:
  struct Abandoner {
    void operator()(Endpoint* endpoint) const { endpoint->Abandon(call); }
    CallId call;
  };
  std::unique_ptr<Endpoint, Abandoner> call_;
};

}  // namespace gradwire::rpc
