#include "rpc/endpoint.h"

#include <algorithm>
#include <iterator>

#include "base/limits.h"
#include "base/text.h"

namespace gradwire::rpc {
namespace {

// The memory that unanswered requests may hold, summed over all senders.
constexpr uint64_t kHeldBytes = 256 * limits::kMiB;
// After a protocol error a DEALER stays silent for good, so a connection that has calls pending is
// pinged, and made anew if even that goes unanswered.
constexpr Duration kPingAfter = std::chrono::seconds(3);
constexpr Duration kGiveUpAfter = std::chrono::minutes(5);
// A ROUTER is not always told that a caller has gone, so an idle caller is pinged to find out.
constexpr Duration kIdleCaller = std::chrono::minutes(1);

auto KeyOf(const Peer& peer) {
  return std::tie(peer.incarnation, peer.address.port, peer.address.host);
}

NodeId NodeNamed(std::string_view name) {
  const Result<NodeId> node = NodeId::Parse(name);
  return node.ok() ? *node : NodeId{};
}

}  // namespace

Endpoint::Endpoint(Loop& loop, World& world, Identity self)
    : loop_(loop),
      world_(world),
      shared_{loop.transport(), world.stats.AddTraffic(), self},
      tracer_(world.clock, world.log),
      check_timer_(loop) {
  loop_.SetReceiver(this);
  check_timer_.Every(std::chrono::seconds(1), [this] { CheckConnections(); });
}

Endpoint::~Endpoint() {
  loop_.SetReceiver(nullptr);
  for (const Call* pending : tracker_.StartedBy(kNever)) {
    Call& call = *tracker_.Find(pending->id_);
    loop_.alarms().Disarm(call);
    call.endpoint_ = nullptr;
  }
}

void Endpoint::Start(Call& call, const Peer& peer, Message&& request, const Period& period) {
  loop_.AssertOwner();
  const Time now = period.start;
  const Time deadline = period.deadline;
  const Result<Connection*> opened = Open(peer);
  tracker_.Add(call);
  loop_.alarms().Arm(call, deadline);
  shared_.traffic.pending_calls.Add();
  call.endpoint_ = this;
  call.started_ = now;
  call.connection_ = opened.ok() ? (*opened)->id : 0;
  call.lent_ = IsLent(request.payload) ? request.payload.bytes() : Bytes();
  call.tag_.Set(opened.ok() ? (*opened)->node : NodeNamed(peer.name), request);
  tracer_.Sent(call.tag_, call.id_, request.payload.size(), now);
  if (!opened.ok()) {
    return loop_.Defer([this, id = call.id_, cause = opened.status().WithContext(peer.name)] {
      if (Call* refused = tracker_.Find(id)) refused->Cancel(cause);
    });
  }
  Connection& connection = **opened;
  shared_.traffic.requests_sent.Add();
  connection.session.Enqueue(
      {fb::EntryKind::Request, Code::kOk, call.expected_.bytes, call.id_, deadline}, request, now);
  // A request shares a frame only with those that are queued while another is under way.
  if (++connection.calls == 1 || connection.session.batch_full()) {
    FlushNow(connection, now);
  } else {
    FlushLater(connection);
  }
}

void Endpoint::Remove(Call& call, Connection* connection, const Result<Message>& result) {
  if (connection != nullptr) {
    --connection->calls;
    if (!call.lent_.empty() || !call.expected_.place.empty()) Reclaim(call, *connection);
  }
  tracker_.Remove(call);
  loop_.alarms().Disarm(call);
  shared_.traffic.pending_calls.Add(-1);
  call.endpoint_ = nullptr;
  tracer_.Done(call.tag_, call.id_, call.started_, result);
}

Status Endpoint::GiveUp(Call& call, Connection* connection, const Status& cause) {
  loop_.AssertOwner();
  Status error = cause;
  if (connection != nullptr) {
    error = {cause.code(), StrCat(connection->peer.name, ": ", cause.message()),
             connection->session.Withdraw(call.id_) ? Outcome::kNotApplied : Outcome::kUnknown};
  }
  Remove(call, connection, error);
  return error;
}

void Endpoint::Reclaim(Call& call, Connection& connection) {
  if (const Bytes lent = std::exchange(call.lent_, {}); !lent.empty()) {
    connection.session.Reclaim(call.id_, lent);
    shared_.transport.Reclaim(connection.id, lent);
  }
  if (const Bytes place = std::exchange(call.expected_.place, {}); !place.empty())
    shared_.transport.Reclaim(connection.id, place);
}

void Call::Cancel(const Status& cause) {
  if (pending()) OnDone(endpoint_->GiveUp(*this, endpoint_->Find(connection_), cause));
}

void Call::Abandon() {
  std::ignore = endpoint_->GiveUp(*this, endpoint_->Find(connection_), {Code::kCancelled, ""});
}

void Call::Reclaim() {
  if (auto* connection = pending() ? endpoint_->Find(connection_) : nullptr)
    endpoint_->Reclaim(*this, *connection);
}

void Call::OnDue() {
  endpoint_->tracer_.TimedOut(tag_, when() - started_);
  Cancel(Fail(Code::kDeadlineExceeded, "no reply within ", FormatDuration(when() - started_)));
}

void Endpoint::Disconnect(const Peer& peer, const Status& cause) {
  if (const Connection* connection = Find(peer)) Close(connection->id, cause);
}

uint64_t Endpoint::QueuedBytes(const Peer& peer) const {
  const Connection* connection = Find(peer);
  return connection == nullptr ? 0 : connection->session.queued_bytes();
}

uint64_t Endpoint::WindowBytes(const Peer& peer) const {
  const Connection* connection = Find(peer);
  return connection == nullptr ? Window::kLeastBytes : connection->session.window_bytes();
}

bool Endpoint::IsLinked(const Peer& peer) const {
  const Connection* connection = Find(peer);
  return connection != nullptr && shared_.transport.IsLinked(connection->id);
}

void Endpoint::Handle(Method method, Handler handler, bool hold) {
  loop_.AssertOwner();
  handlers_[method] = {std::move(handler), hold};
}

void Endpoint::Reply(const Origin& origin, Result<Message>&& reply) {
  loop_.AssertOwner();
  held_bytes_ -= origin.held_bytes;
  if (Connection* connection = Find(origin.connection)) {
    connection->held_bytes -= std::min(connection->held_bytes, origin.held_bytes);
    const Code code = reply.status().code();
    if (!reply.ok())
      reply = Message{.head = Head(reply.status().message().substr(0, 16 * limits::kKiB))};
    reply->trace = origin.trace;
    tracer_.Replied(origin, reply->payload.size(), code);
    connection->session.Enqueue({fb::EntryKind::Reply, code, 0, origin.call}, *reply, {});
    if (connection->session.batch_full()) FlushNow(*connection, loop_.Now());
    FlushLater(*connection);
  }
  if (starved_.empty()) return;
  for (const ConnectionId id : std::exchange(starved_, {})) {
    if (Connection* connection = Find(id)) GrantCredit(*connection);
  }
}

void Endpoint::Drop(const Status& cause) {
  world_.stats.dropped_messages.Add();
  world_.log.Repeating(LogLevel::kWarning, "message_dropped", {{"cause", cause.message()}});
}

void Endpoint::Flush() {
  loop_.AssertOwner();
  const Time now = loop_.Now();
  tracer_.Flushed(now);
  for (const ConnectionId id : flush_due_) {
    if (Connection* connection = Find(id)) {
      connection->flush_due = false;
      FlushNow(*connection, now);
    }
  }
  flush_due_.clear();
}

void Endpoint::FailCalls(const Status& cause) {
  Flush();
  refusal_ = cause;
  std::vector<CallId> calls;
  for (const auto& [id, connection] : connections_)
    std::ranges::copy(tracker_.On(id), std::back_inserter(calls));
  for (const CallId id : calls) {
    if (Call* call = tracker_.Find(id)) call->Cancel(cause);
  }
}

void Endpoint::Shutdown(const Status& cause) {
  FailCalls(cause);
  caller_lost_ = nullptr;
  check_timer_.Cancel();
  while (!connections_.empty()) Close(connections_.begin()->first, cause);
  loop_.transport().Shutdown();
}

std::span<std::byte> Endpoint::Place(ConnectionId id, const net::Frames& earlier, size_t bytes) {
  if ((id & net::kAccepted) != 0) return {};
  const fb::Entry* entry = wire::EntryOfNextFrame(earlier);
  if (entry == nullptr || entry->kind() != fb::EntryKind::Reply || entry->code() != 0 ||
      entry->payload_bytes() != bytes || entry->piece_bytes() != bytes) {
    return {};
  }
  const Call* call = tracker_.Find(entry->request_id());
  const bool fits = call != nullptr && call->connection_ == id && call->expected_.borrowed &&
                    call->expected_.place.size() == bytes;
  return fits ? call->expected_.place : std::span<std::byte>();
}

void Endpoint::OnMessage(ConnectionId id, const net::Frames& frames) {
  Status status = wire::ReadFrames(frames, read_);
  if (status.ok() && read_.header.signal == fb::Signal::Reset)
    return Close(id, read_.header.reason);
  if (status.ok()) status = CheckAddressee(read_.header);
  if (status.ok()) status = Receive(id);
  read_.entries.clear();
  if (status.ok()) return;
  // A lost message or a restarted peer is ordinary, and the caller recovers from it.
  if (status.code() != Code::kUnavailable) Drop(status);
  Reset(id, status);
}

Status Endpoint::CheckAddressee(const wire::Header& header) const {
  const Identity& self = shared_.self;
  const bool with_operator = self.job == 0 || (header.job == 0 && self.id.role == Role::kScheduler);
  if (header.job != self.job && !with_operator) {
    return Fail(Code::kFailedPrecondition, "the ", ToString(header.sender.role),
                " belongs to another job than ", self.id,
                "; check its `job` and `scheduler` settings");
  }
  if (header.receiver_incarnation != 0 && header.receiver_incarnation != self.incarnation) {
    return {Code::kUnavailable, "another process now has its address"};
  }
  return {};
}

Status Endpoint::Receive(ConnectionId id) {
  const Time now = loop_.Now();
  Connection* connection = Find(id);
  if (connection == nullptr) {
    if ((id & net::kAccepted) == 0 || read_.header.sequence != 1) {
      return {Code::kUnavailable, "the connection was interrupted"};
    }
    const Peer caller{.incarnation = read_.header.sender_incarnation};
    connection = &connections_.try_emplace(id, shared_, id, caller, now).first->second;
  }
  const Result<bool> fresh = connection->session.Accept(read_, now);
  if (!fresh.ok() || !*fresh) return fresh.status();
  connection->heard = now;
  connection->pinged = kNever;
  tracer_.Arrived(now);

  for (const wire::ReadEntry& entry : read_.entries) {
    Envelope envelope;
    GW_ASSIGN(const bool whole, connection->session.Take(entry, now, envelope));
    if (!whole) continue;
    if ((envelope.kind == fb::EntryKind::Request) != connection->accepted()) {
      return {Code::kInvalidArgument, "requests and replies came the wrong way round"};
    }
    Dispatch(*connection, envelope);
    connection = Find(id);
    if (connection == nullptr) return {};
  }
  GrantCredit(*connection);
  return {};
}

void Endpoint::Dispatch(Connection& connection, Envelope& envelope) {
  Message& message = envelope.message;
  if (envelope.kind == fb::EntryKind::Reply) {
    Call* call = tracker_.Find(envelope.call);
    if (call == nullptr || call->connection_ != connection.id) return;
    if (!call->expected_.borrowed) Own(message.payload);
    Result<Message> reply =
        envelope.code == Code::kOk
            ? Result<Message>(std::move(message))
            : Status(envelope.code, std::string(message.head), Outcome::kUnknown);
    Remove(*call, &connection, reply);
    return call->OnDone(std::move(reply));
  }

  Own(message.payload);
  shared_.traffic.requests_received.Add();
  Origin origin{read_.header.sender, read_.header.sender_incarnation,
                envelope.deadline,   message.trace,
                connection.id,       envelope.call,
                message.method};
  tracer_.Received(origin, message.payload.size());
  if ((connection.id & net::kReadOnly) != 0 && message.method != Method::Attach &&
      message.method != Method::Read) {
    // A caller takes kPermissionDenied for a failed handshake, and would try again.
    return Reply(origin, Status(Code::kInvalidArgument, "a read-only secret can only read"));
  }
  if (gate_) {
    if (const Status admitted = gate_(origin, message); !admitted.ok())
      return Reply(origin, admitted);
  }
  const auto handler = handlers_.find(message.method);
  if (handler == handlers_.end()) {
    const Status unknown = Fail(Code::kInvalidArgument, self().id, " does not serve method ",
                                static_cast<int>(message.method), " on this port");
    Drop(unknown);
    return Reply(origin, unknown);
  }
  const auto& [handle, holds] = handler->second;
  if (holds) {
    origin.held_bytes = 2 * wire::kMessageCost + message.payload.size();
    connection.held_bytes += origin.held_bytes;
    held_bytes_ += origin.held_bytes;
  }
  handle(origin, std::move(message));
}

// A caller that has nothing held always gets credit: its next request may release the others.
void Endpoint::GrantCredit(Connection& connection) {
  // Flushing first counts only the replies that the caller has made no room for.
  if (connection.session.batch_full()) FlushNow(connection, loop_.Now());
  if (connection.accepted() && (connection.session.backlogged() ||
                                (held_bytes_ > kHeldBytes && connection.held_bytes > 0))) {
    starved_.insert(connection.id);
  } else {
    connection.session.Consume();
  }
  if (connection.session.wants_flush()) FlushLater(connection);
}

void Endpoint::Reset(ConnectionId id, const Status& cause) {
  if ((id & net::kAccepted) != 0) {
    wire::FrameWriter().Finish({.signal = fb::Signal::Reset, .reason = cause}, shared_.frames);
    loop_.transport().Send(id, std::exchange(shared_.frames, {}));
  }
  Close(id, cause);
}

Endpoint::Connection* Endpoint::Find(ConnectionId id) {
  if (recent_ != nullptr && recent_->id == id) return recent_;
  const auto found = connections_.find(id);
  return found == connections_.end() ? nullptr : recent_ = &found->second;
}

Endpoint::Connection* Endpoint::Find(const Peer& peer) const {
  loop_.AssertOwner();
  // An incarnation has only one host, so the host names need not be compared.
  if (recent_ != nullptr && peer.incarnation != net::kControl &&
      recent_->peer.incarnation == peer.incarnation &&
      recent_->peer.address.port == peer.address.port && !recent_->accepted()) {
    return recent_;
  }
  const auto found = opened_.find(KeyOf(peer));
  return found == opened_.end() ? nullptr : recent_ = found->second;
}

Result<Endpoint::Connection*> Endpoint::Open(const Peer& peer) {
  GW_RETURN_IF_ERROR(refusal_);
  if (Connection* open = Find(peer)) return open;
  GW_ASSIGN(const ConnectionId id, loop_.transport().Connect(peer.address, peer.incarnation));
  Connection& connection =
      connections_.try_emplace(id, shared_, id, peer, loop_.Now()).first->second;
  connection.node = NodeNamed(peer.name);
  opened_.emplace(KeyOf(peer), &connection);
  return &connection;
}

void Endpoint::Close(ConnectionId id, Status cause) {
  // The connection is removed first, so that a callback that calls the peer gets a new one.
  const auto entry = connections_.extract(id);
  if (entry.empty()) return;
  recent_ = nullptr;
  Connection& connection = entry.mapped();
  if (connection.accepted()) {
    if (caller_lost_ && (id & net::kReadOnly) == 0) caller_lost_(connection.peer.incarnation);
    return;
  }
  opened_.erase(PeerKey(KeyOf(connection.peer)));
  loop_.transport().Close(id);
  for (const CallId pending : tracker_.On(id)) {
    if (Call* call = tracker_.Find(pending)) call->OnDone(GiveUp(*call, &connection, cause));
  }
}

void Endpoint::FlushNow(Connection& connection, Time now) {
  if (connection.session.Flush(now)) return;
  loop_.Defer([this, id = connection.id] { Close(id, net::ConnectionClosed()); });
}

void Endpoint::FlushLater(Connection& connection) {
  if (std::exchange(connection.flush_due, true)) return;
  if (flush_due_.empty()) loop_.Defer([this] { Flush(); });
  flush_due_.push_back(connection.id);
}

void Endpoint::CheckConnections() {
  const Time now = loop_.Now();
  std::vector<ConnectionId> dead;
  for (auto& [id, connection] : connections_) {
    const Duration patience = connection.accepted() ? kIdleCaller : kPingAfter;
    if (!connection.accepted() && connection.calls == 0) continue;
    if (connection.pinged == kNever && now - connection.heard >= patience) {
      connection.pinged = now;
      connection.session.Ping();
      FlushLater(connection);
    } else if (connection.pinged != kNever && now - connection.pinged >= kGiveUpAfter) {
      dead.push_back(id);
    }
  }
  for (const ConnectionId id : dead) {
    Reset(id, Fail(Code::kUnavailable, "silent for ", FormatDuration(kGiveUpAfter)));
  }
}

}  // namespace gradwire::rpc
