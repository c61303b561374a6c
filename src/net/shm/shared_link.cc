#include "net/shm/shared_link.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

#include "base/text.h"
#include "net/secret.h"

namespace gradwire::net {
namespace {

// The memory holds the ring that the caller writes, then the ring that the listener writes.
constexpr size_t kLinkBytes = 2 * sizeof(Ring);
constexpr int kSeals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
// Anyone on the host can connect to an invitation, which at worst makes it fail.
constexpr int kBacklog = 8;

Status CannotShare(std::string_view step) {
  return Fail(Code::kUnavailable, "cannot ", step, ": ", ErrnoText());
}

Descriptor NewUnixSocket() {
  return Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

// Calls bind or connect with an abstract address, which is no file and ends with its socket.
bool Attach(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket, uint64_t name) {
  sockaddr_un address{.sun_family = AF_UNIX};
  const size_t size = StrCat("gradwire-", name).copy(&address.sun_path[1], 64);
  return socket.valid() && call(socket.get(), reinterpret_cast<sockaddr*>(&address),
                                offsetof(sockaddr_un, sun_path) + 1 + size) == 0;
}

bool OfThisUser(const Descriptor& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  return ::getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
         peer.uid == ::geteuid();
}

// A message for a Unix socket: a token, with one descriptor attached.
struct DescriptorMessage {
  DescriptorMessage() = default;
  DescriptorMessage(const DescriptorMessage&) = delete;
  DescriptorMessage& operator=(const DescriptorMessage&) = delete;

  uint64_t token = 0;
  iovec data{&token, sizeof token};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  // With the exact length, the kernel closes any further descriptor that a sender attaches.
  msghdr header{.msg_iov = &data,
                .msg_iovlen = 1,
                .msg_control = control.data(),
                .msg_controllen = CMSG_LEN(sizeof(int))};
};

bool SendMemory(const Descriptor& socket, uint64_t token, int memory) {
  DescriptorMessage message;
  message.token = token;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_len = CMSG_LEN(sizeof memory);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(rights), &memory, sizeof memory);
  return ::sendmsg(socket.get(), &message.header, MSG_NOSIGNAL) == sizeof token;
}

// Returns the memory's descriptor, or an invalid one unless it came with `token`.
Descriptor ReceiveMemory(const Descriptor& socket, uint64_t token) {
  DescriptorMessage message;
  if (::recvmsg(socket.get(), &message.header, MSG_CMSG_CLOEXEC) <= 0) return Descriptor();
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  int received = -1;
  if (rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&received, CMSG_DATA(rights), sizeof received);
  }
  Descriptor memory(received);
  return message.token == token ? std::move(memory) : Descriptor();
}

Result<Ring*> MapRings(const Descriptor& memory) {
  struct stat file{};
  const int seals = ::fcntl(memory.get(), F_GET_SEALS);
  if (seals < 0 || (seals & kSeals) != kSeals || ::fstat(memory.get(), &file) != 0 ||
      file.st_size != kLinkBytes) {
    return Status(Code::kInvalidArgument, "the memory is not sealed, or has the wrong size");
  }
  void* rings = ::mmap(nullptr, kLinkBytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.get(), 0);
  if (rings == MAP_FAILED) return CannotShare("map the memory");
  return static_cast<Ring*>(rings);
}

}  // namespace

Result<SharedLink::Invitation> SharedLink::Invite() {
  Invitation invitation{NewUnixSocket(), RandomId(), RandomId()};
  if (!Attach(::bind, invitation.listener, invitation.socket) ||
      ::listen(invitation.listener.get(), kBacklog) != 0) {
    return CannotShare("listen on a Unix socket");
  }
  return invitation;
}

Result<std::shared_ptr<SharedLink>> SharedLink::Accept(uint64_t socket, uint64_t token) {
  Descriptor caller = NewUnixSocket();
  if (!Attach(::connect, caller, socket)) return CannotShare("reach the caller's Unix socket");
  if (!OfThisUser(caller)) return Status(Code::kPermissionDenied, "the caller is another user's");
  const Descriptor memory(::memfd_create("gradwire-rings", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (!memory.valid() || ::fchmod(memory.get(), 0600) != 0 ||
      ::ftruncate(memory.get(), kLinkBytes) != 0 ||
      ::fcntl(memory.get(), F_ADD_SEALS, kSeals) != 0) {
    return CannotShare("create the memory");
  }
  GW_ASSIGN(Ring* const rings, MapRings(memory));
  auto link = std::make_shared<SharedLink>(std::move(caller), rings, /*is_caller=*/false);
  if (!SendMemory(link->socket_, token, memory.get())) return CannotShare("hand the memory over");
  return link;
}

Result<std::shared_ptr<SharedLink>> SharedLink::Join(const Invitation& invitation) {
  // The listener had connected and sent before it answered, so nothing here has to wait.
  for (int tries = 0; tries <= kBacklog; ++tries) {
    Descriptor peer(
        ::accept4(invitation.listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (!peer.valid()) break;
    if (!OfThisUser(peer)) continue;
    const Descriptor memory = ReceiveMemory(peer, invitation.token);
    if (!memory.valid()) continue;
    GW_ASSIGN(Ring* const rings, MapRings(memory));
    return std::make_shared<SharedLink>(std::move(peer), rings, /*is_caller=*/true);
  }
  return Status(Code::kUnavailable, "the memory did not arrive");
}

SharedLink::SharedLink(Descriptor socket, Ring* rings, bool is_caller)
    : socket_(std::move(socket)),
      rings_(rings),
      outgoing_(rings[is_caller ? 0 : 1]),
      incoming_(rings[is_caller ? 1 : 0]),
      writer_(outgoing_),
      reader_(incoming_) {}

SharedLink::~SharedLink() { ::munmap(rings_, kLinkBytes); }

void SharedLink::Open(Poller& poller, uint64_t token) {
  poller_ = &poller;
  poller.Watch(socket_.get(), token);
}

void SharedLink::Close() {
  if (poller_ != nullptr) std::exchange(poller_, nullptr)->Forget(socket_.get());
  // Closing the socket would not be enough, since a forked child may hold it too.
  ::shutdown(socket_.get(), SHUT_RDWR);
  backlog_.clear();
  read_awaited_ = kNothing;
}

void SharedLink::Send(const Frames& frames) {
  const size_t size = RingWriter::SizeOf(frames);
  if (size == 0) {
    ::shutdown(socket_.get(), SHUT_RDWR);
  } else if (backlog_.empty() && writer_.HasRoom(size)) {
    Write(frames);
  } else {
    backlog_.push_back(frames);
    Flush();
  }
}

void SharedLink::Reclaim(Bytes memory) {
  for (Frames& frames : backlog_) {
    for (Buffer& frame : frames) {
      if (Overlap(frame.bytes(), memory)) Own(frame);
    }
  }
}

void SharedLink::OnEvent(uint32_t /*events*/) {
  std::array<char, 64> wake_ups;
  const ssize_t received = ::recv(socket_.get(), wake_ups.data(), wake_ups.size(), 0);
  peer_gone_ |= received == 0 || (received < 0 && errno != EAGAIN && errno != EINTR);
}

Link::Progress SharedLink::Poll(ConnectionId connection, Receiver& receiver) {
  Flush();
  if (!reader_.readable()) return peer_gone_ ? Progress::kEnded : Progress::kIdle;
  frames_.clear();
  if (!reader_.Peek(frames_)) return Progress::kMalformed;
  receiver.OnMessage(connection, frames_);
  reader_.Pop();
  Wake(incoming_.writer_sleeps);
  return Progress::kDelivered;
}

void SharedLink::Flush() {
  if (backlog_.empty()) return;
  for (; !backlog_.empty(); backlog_.pop_front()) {
    const size_t size = RingWriter::SizeOf(backlog_.front());
    if (!writer_.HasRoom(size)) return read_awaited_.store(writer_.ReadNeededFor(size));
    Write(backlog_.front());
  }
  read_awaited_ = kNothing;
}

void SharedLink::Write(const Frames& frames) {
  writer_.Write(frames);
  Wake(outgoing_.reader_sleeps);
}

// A sleeper sets its flag and then looks for work. The other end makes work and then looks at the
// flag. All four are sequentially consistent, so at least one of them sees the other.
void SharedLink::Wake(std::atomic<uint32_t>& sleeps) const {
  if (sleeps.load() != 0 && sleeps.exchange(0) != 0) ::send(socket_.get(), "", 1, MSG_NOSIGNAL);
}

void SharedLink::SetSleeping(bool sleeping) {
  incoming_.reader_sleeps = sleeping ? 1 : 0;
  outgoing_.writer_sleeps = sleeping && read_awaited_ != kNothing ? 1 : 0;
}

}  // namespace gradwire::net
