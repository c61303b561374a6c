#include "net/tcp/handshake.h"

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/text.h"
#include "net/secret.h"

namespace gradwire::net {
namespace {

constexpr size_t kHalfBytes = kTicketBytes / 2;
// This many silent connections are kept beyond one for each ticket. Older ones make way.
constexpr size_t kSpareVisitors = 16;

Descriptor NewTcpSocket(const SocketAddress& address) {
  return Descriptor(
      ::socket(address.storage.ss_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

Status SocketError() { return {Code::kUnavailable, ErrnoText()}; }

}  // namespace

Handshake::Handshake(Descriptor socket, Poller& poller, uint64_t token, uint32_t events)
    : socket_(std::move(socket)), poller_(poller) {
  if (socket_.valid()) poller_.Watch(socket_.get(), token, events);
}

Handshake::~Handshake() {
  // A forked child may hold the socket too, so closing it would not end it.
  if (socket_.valid()) ::shutdown(Take().get(), SHUT_RDWR);
}

Result<std::string_view> Handshake::Read() {
  std::array<char, kHalfBytes> bytes;
  const ssize_t count = ::recv(socket_.get(), bytes.data(), kHalfBytes - received_.size(), 0);
  if (count == 0) return ConnectionClosed();
  if (count < 0 && errno != EAGAIN && errno != EINTR) return SocketError();
  received_.append(bytes.data(), std::max<ssize_t>(count, 0));
  return received_.size() == kHalfBytes ? std::string_view(received_) : std::string_view();
}

// A new socket has room for so few bytes, and a connection that has failed gives its error here.
Status Handshake::Write(std::string_view half) const {
  const ssize_t sent = ::send(socket_.get(), half.data(), half.size(), MSG_NOSIGNAL);
  return sent == std::ssize(half) ? Status() : SocketError();
}

Descriptor Handshake::Take() {
  poller_.Forget(socket_.get());
  return std::move(socket_);
}

Dialer::Dialer(const SocketAddress& listener, std::string ticket, Poller& poller, uint64_t token)
    : ticket_(std::move(ticket)),
      poller_(poller),
      token_(token),
      handshake_(NewTcpSocket(listener), poller, token, EPOLLOUT) {
  if (handshake_.descriptor() < 0 ||
      (::connect(handshake_.descriptor(), listener.get(), listener.size) != 0 &&
       errno != EINPROGRESS)) {
    failure_ = SocketError();
  }
}

Result<Descriptor> Dialer::Advance() {
  GW_RETURN_IF_ERROR(failure_);
  if (!connected_) {
    pollfd state{.fd = handshake_.descriptor(), .events = POLLOUT};
    if (::poll(&state, 1, 0) <= 0) return Descriptor();
    GW_RETURN_IF_ERROR(handshake_.Write(std::string_view(ticket_).substr(0, kHalfBytes)));
    connected_ = true;
    poller_.Change(handshake_.descriptor(), token_, EPOLLIN);
  }
  GW_ASSIGN(const std::string_view half, handshake_.Read());
  if (half.empty()) return Descriptor();
  if (SecretsEqual(half, std::string_view(ticket_).substr(kHalfBytes))) return handshake_.Take();
  return Status(Code::kUnavailable, "another program answers there");
}

Result<std::string> Doorkeeper::Issue(const SocketAddress& address, ConnectionId connection) {
  if (!listener_.valid()) GW_RETURN_IF_ERROR(Listen(address));
  return tickets_[connection] = RandomBytes(kTicketBytes);
}

Status Doorkeeper::Listen(const SocketAddress& address) {
  Descriptor listener = NewTcpSocket(address);
  const int on = 1;
  const int off = 0;
  SocketAddress bound{.size = sizeof(sockaddr_storage)};
  // Like ZeroMQ's listener, one on every IPv6 address takes IPv4 too.
  if (!listener.valid() ||
      ::setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
      (address.ipv6() &&
       ::setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off) != 0) ||
      ::bind(listener.get(), address.get(), address.size) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0 ||
      ::getsockname(listener.get(), reinterpret_cast<sockaddr*>(&bound.storage), &bound.size) !=
          0) {
    const std::string error = ErrnoText();
    return Fail(Code::kUnavailable, "it cannot listen on port ", address.port(), ": ", error);
  }
  port_ = bound.port();
  listener_ = std::move(listener);
  poller_.Watch(listener_.get(), token_);
  return {};
}

void Doorkeeper::StopListening() {
  visitors_.clear();
  if (!listener_.valid()) return;
  poller_.Forget(listener_.get());
  ::shutdown(listener_.get(), SHUT_RDWR);  // A forked child may hold the socket too.
  listener_ = Descriptor();
}

void Doorkeeper::Revoke(ConnectionId connection) {
  if (tickets_.erase(connection) > 0 && tickets_.empty()) StopListening();
}

void Doorkeeper::Advance(const Admitted& admitted) {
  visitors_.remove_if([&](Handshake& visitor) { return !Examine(visitor, admitted); });
  // Only a few are taken in one turn, so that a flood cannot hold up the loop.
  for (size_t taken = 0; listener_.valid() && taken < kSpareVisitors; ++taken) {
    Descriptor socket(::accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!socket.valid()) {
      // Without descriptors the listener would stay readable for ever. Its callers use ZeroMQ.
      if (errno == EMFILE || errno == ENFILE) tickets_.clear();
      break;
    }
    if (!Examine(visitors_.emplace_back(std::move(socket), poller_, token_, EPOLLIN), admitted))
      visitors_.pop_back();
    if (visitors_.size() > tickets_.size() + kSpareVisitors) visitors_.pop_front();
  }
  if (tickets_.empty()) StopListening();
}

bool Doorkeeper::Examine(Handshake& visitor, const Admitted& admitted) {
  const Result<std::string_view> half = visitor.Read();
  if (!half.ok() || half->empty()) return half.ok();
  const auto found = std::ranges::find_if(tickets_, [&](const auto& entry) {
    return SecretsEqual(*half, std::string_view(entry.second).substr(0, kHalfBytes));
  });
  if (found == tickets_.end()) return false;
  const auto used = tickets_.extract(found);
  if (visitor.Write(std::string_view(used.mapped()).substr(kHalfBytes)).ok())
    admitted(used.key(), visitor.Take());
  return false;
}

}  // namespace gradwire::net
