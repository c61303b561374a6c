#include "net/negotiator.h"

#include "net/tcp/direct_link.h"
#include "wire/codec.h"

namespace gradwire::net {
namespace {

// A firewall that drops packets gives no error. The log says so after this long, while the kernel
// goes on trying, or after a shorter time if the connection ends first. The longest time is for a
// listener whose loop is busy.
constexpr Duration kSilentDial = std::chrono::seconds(2);
constexpr Duration kSilentDialAtEnd = std::chrono::milliseconds(100);
constexpr Duration kLongestHandshake = std::chrono::seconds(30);

fb::DirectFor WishOf(DirectLinks setting) {
  if (setting == DirectLinks::kNone) return fb::DirectFor::Nothing;
  return setting == DirectLinks::kAll ? fb::DirectFor::Everything : fb::DirectFor::Tables;
}

}  // namespace

const fb::Negotiation* StepIn(const Frames& frames) {
  if (frames.size() != 1) return nullptr;
  return wire::Verify<fb::Negotiation>(frames[0].text(), fb::NegotiationIdentifier());
}

Frames StepMessage(const fb::NegotiationT& step) {
  flatbuffers::FlatBufferBuilder builder;
  fb::FinishNegotiationBuffer(builder, fb::Negotiation::Pack(builder, &step));
  return {Buffer::Copy(wire::Finished(builder))};
}

Negotiator::Negotiator(Sockets& sockets, Poller& poller, uint64_t token, LinkPolicy policy,
                       bool share_memory, Logger& log, Switched switched)
    : sockets_(sockets),
      poller_(poller),
      token_(token),
      policy_(policy),
      share_memory_(share_memory),
      log_(log),
      switched_(std::move(switched)) {}

void Negotiator::OnListening(const Address& address, Audience audience) {
  answers_ = audience != kControl;
  own_ = address;
}

void Negotiator::Offer(ConnectionId connection, const Address& address, Audience audience) {
  if (audience == kControl || sockets_.IsInProcess(connection)) return;
  called_[connection] = {address, audience};
  // Looking up a name would block. If the name is another host's, the listener shares no memory.
  const auto digits = FromDigits(address);
  SendOffer(connection, share_memory_ && (!digits || OnThisHost(*digits)));
}

void Negotiator::SendOffer(ConnectionId connection, bool with_memory) {
  fb::NegotiationT offer{.step = fb::LinkStep::Offer};
  if (!avoided_.contains(called_.at(connection).second)) offer.direct = WishOf(policy_.direct);
  std::optional<SharedLink::Invitation> invitation;
  if (with_memory) {
    auto invited = SharedLink::Invite();
    if (invited.ok()) {
      offer.memory_version = Ring::kVersion;
      offer.socket = invited->socket;
      offer.token = invited->token;
      invitation = std::move(*invited);
    } else {
      NotShared(invited.status());
    }
  }
  if (!invitation && offer.direct == fb::DirectFor::Nothing) return;
  negotiations_[connection].invitation = std::move(invitation);
  sockets_.Send(connection, StepMessage(offer));
}

void Negotiator::OnStep(ConnectionId connection, const fb::Negotiation& step) {
  const bool listens = (connection & kAccepted) != 0;
  if (listens && step.step() == fb::LinkStep::Offer) return Answer(connection, step);
  const auto found = negotiations_.find(connection);
  if (found == negotiations_.end()) {
    // The caller holds its messages until it hears that this end has given up.
    if (listens && step.step() == fb::LinkStep::Switch) Decline(connection);
    return;
  }
  Negotiation& negotiation = found->second;
  if (step.step() == fb::LinkStep::Decline) {
    if (!listens && step.cause() != nullptr)
      NotDirect(called_.at(connection).first, step.cause()->string_view().substr(0, 256));
    End(connection);
  } else if (step.step() == fb::LinkStep::Switch && negotiation.link != nullptr) {
    if (listens) sockets_.Send(connection, StepMessage({.step = fb::LinkStep::Switch}));
    const auto agreed = negotiations_.extract(found);
    switched_(connection, std::move(negotiation.link), std::move(negotiation.held));
  } else if (!listens && negotiation.link == nullptr && !negotiation.dialer) {
    OnAnswer(connection, negotiation, step);
  }
}

void Negotiator::Answer(ConnectionId connection, const fb::Negotiation& offer) {
  End(connection);
  if (!answers_) return Decline(connection);
  if (share_memory_ && offer.memory_version() == Ring::kVersion) {
    auto link = SharedLink::Accept(offer.socket(), offer.token());
    if (link.ok()) {
      negotiations_[connection].link = std::move(*link);
      sockets_.Send(connection, StepMessage({.step = fb::LinkStep::Memory}));
      return;
    }
    NotShared(link.status());
  }

  const auto needed = policy_.serves_tables ? fb::DirectFor::Tables : fb::DirectFor::Everything;
  if (offer.direct() < needed || WishOf(policy_.direct) < needed) return Decline(connection);
  const int port = own_.port == 0 ? 0 : own_.port + kDirectPortOffset;
  if (port > UINT16_MAX) return Decline(connection, StrCat("there is no port ", port));
  const auto address = Resolve(own_);  // A node listens on an address in digits.
  const auto ticket =
      address.ok() ? doorkeeper_.Issue(address->WithPort(port), connection) : address.status();
  if (!ticket.ok()) return Decline(connection, std::string(ticket.status().message()));
  negotiations_[connection].began = SystemClock().Now();
  sockets_.Send(connection, StepMessage({.step = fb::LinkStep::Direct,
                                         .port = doorkeeper_.port(),
                                         .ticket = wire::ToBytes(*ticket)}));
}

void Negotiator::OnAnswer(ConnectionId connection, Negotiation& negotiation,
                          const fb::Negotiation& answer) {
  if (answer.step() == fb::LinkStep::Memory && negotiation.invitation) {
    const auto link = SharedLink::Join(*negotiation.invitation);
    if (link.ok()) return BeginSwitch(connection, negotiation, *link);
    NotShared(link.status());
    Decline(connection);
    return SendOffer(connection, /*with_memory=*/false);
  }
  const auto peer = sockets_.PeerOf(connection);
  if (answer.step() != fb::LinkStep::Direct || policy_.direct == DirectLinks::kNone || !peer ||
      answer.ticket() == nullptr || answer.ticket()->size() != kTicketBytes) {
    return Decline(connection);
  }
  negotiation.invitation.reset();
  negotiation.door = {called_.at(connection).first.host, answer.port()};
  negotiation.began = SystemClock().Now();
  negotiation.dialer.emplace(peer->WithPort(answer.port()),
                             std::string(answer.ticket()->begin(), answer.ticket()->end()), poller_,
                             token_);
  Dial(connection, negotiation);
}

void Negotiator::Dial(ConnectionId connection, Negotiation& negotiation) {
  Result<Descriptor> socket = negotiation.dialer->Advance();
  if (!socket.ok()) {
    NotDirect(negotiation.door, socket.status().message());
    Decline(connection);
  } else if (socket->valid()) {
    BeginSwitch(connection, negotiation, std::make_shared<DirectLink>(std::move(*socket)));
  }
}

void Negotiator::BeginSwitch(ConnectionId connection, Negotiation& negotiation,
                             std::shared_ptr<Link> link) {
  negotiation.invitation.reset();
  negotiation.dialer.reset();
  negotiation.began = kNever;
  negotiation.link = std::move(link);
  sockets_.Send(connection, StepMessage({.step = fb::LinkStep::Switch}));
}

bool Negotiator::Hold(ConnectionId connection, const Frames& frames) {
  if ((connection & kAccepted) != 0) return false;
  const auto found = negotiations_.find(connection);
  if (found == negotiations_.end() || found->second.link == nullptr) return false;
  found->second.held.push_back(Owned(frames));
  return true;
}

void Negotiator::Advance() {
  doorkeeper_.Advance([this](ConnectionId connection, Descriptor socket) {
    Negotiation& negotiation = negotiations_.at(connection);
    negotiation.began = kNever;
    negotiation.link = std::make_shared<DirectLink>(std::move(socket));
  });
  for (auto next = negotiations_.begin(); next != negotiations_.end();) {
    auto& [connection, negotiation] = *next++;
    if (negotiation.dialer) Dial(connection, negotiation);
  }
}

bool Negotiator::Expire(Time now) {
  bool any_left = false;
  for (auto next = negotiations_.begin(); next != negotiations_.end();) {
    auto& [connection, negotiation] = *next++;
    if (negotiation.began == kNever) continue;
    const Duration waited = now - negotiation.began;
    if (negotiation.dialer &&
        waited > (negotiation.dialer->connected() ? kLongestHandshake : kSilentDial)) {
      NotDirect(negotiation.door, "it does not answer");
    }
    // The listener waits longer, so that the caller is the one to tell its user.
    if (waited > (negotiation.dialer ? 1 : 2) * kLongestHandshake) {
      Decline(connection);
    } else {
      any_left = true;
    }
  }
  return any_left;
}

void Negotiator::NoteBroken(ConnectionId connection) {
  const auto found = called_.find(connection);
  if (found == called_.end()) return;
  NotDirect(found->second.first, "its link has stopped carrying data");
  avoided_.insert(found->second.second);
}

void Negotiator::Decline(ConnectionId connection, std::string cause) {
  sockets_.Send(connection,
                StepMessage({.step = fb::LinkStep::Decline, .cause = std::move(cause)}));
  End(connection);
}

void Negotiator::End(ConnectionId connection) {
  doorkeeper_.Revoke(connection);
  const auto ended = negotiations_.extract(connection);
  if (ended.empty()) return;
  if (ended.mapped().link != nullptr) ended.mapped().link->Close();
  for (const Frames& frames : ended.mapped().held) sockets_.Send(ended.key(), frames);
}

void Negotiator::NoteClosing(ConnectionId connection) {
  const auto found = negotiations_.find(connection);
  if (found == negotiations_.end()) return;
  const Negotiation& negotiation = found->second;
  if (negotiation.dialer && !negotiation.dialer->connected() &&
      SystemClock().Now() - negotiation.began > kSilentDialAtEnd) {
    NotDirect(negotiation.door, "it does not answer");
  }
}

void Negotiator::Forget(ConnectionId connection) {
  if (const auto found = negotiations_.find(connection); found != negotiations_.end())
    found->second.held.clear();
  End(connection);
  called_.erase(connection);
}

void Negotiator::Shutdown() {
  while (!negotiations_.empty()) Forget(negotiations_.begin()->first);
}

void Negotiator::NotShared(const Status& cause) {
  log_.Repeating(LogLevel::kInfo, "memory_not_shared", {{"cause", cause.message()}});
}

void Negotiator::NotDirect(const Address& peer, std::string_view cause) {
  log_.Once(LogLevel::kWarning, "no_direct_link",
            {{"address", peer.ToString()},
             {"cause", StrCat(cause,
                              "; traffic stays on ZeroMQ, which is slower. See `port` "
                              "for what a firewall must let through, or set direct_links=none")}});
}

}  // namespace gradwire::net
