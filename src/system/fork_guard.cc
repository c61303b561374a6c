#include "system/fork_guard.h"

#include <dirent.h>
#include <netinet/in.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

#include "base/mutex.h"

namespace gradwire::internal {
namespace {

// The sockets of one node that a child closes.
struct GuardedSockets {
  bool Include(int fd) const;

  std::vector<uint16_t> ports;
  std::vector<net::SocketAddress> peers;
};

// A fork happens to the whole process and its handlers take no argument, so this has to be global.
struct ForkGuards {
  Mutex mutex;  // The thread that forks holds this across the fork.
  std::map<ForkGuard*, GuardedSockets> sockets GW_GUARDED_BY(mutex);
};

ForkGuards& AllForkGuards() {
  static auto* const guards = new ForkGuards;  // Nodes may outlive the statics.
  return *guards;
}

// Returns 0 for anything but a TCP socket.
uint16_t LocalTcpPort(int fd) {
  int protocol = 0;
  socklen_t size = sizeof protocol;
  if (::getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) != 0) return 0;
  sockaddr_in6 address{};  // The port is in the same place in both families.
  size = sizeof address;
  ::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return protocol == IPPROTO_TCP ? ntohs(address.sin6_port) : 0;
}

bool GuardedSockets::Include(int fd) const {
  const uint16_t port = LocalTcpPort(fd);
  if (port == 0) return false;
  if (std::ranges::count(ports, port) > 0) return true;
  net::SocketAddress remote{.size = sizeof(sockaddr_storage)};
  return ::getpeername(fd, reinterpret_cast<sockaddr*>(&remote.storage), &remote.size) == 0 &&
         std::ranges::any_of(peers, [&](const net::SocketAddress& peer) {
           return peer.size == remote.size && std::memcmp(peer.get(), remote.get(), peer.size) == 0;
         });
}

// The analysis cannot follow a lock from one fork handler to the next.
GW_ANNOTATE(no_thread_safety_analysis) void BeforeFork() { AllForkGuards().mutex.Lock(); }
GW_ANNOTATE(no_thread_safety_analysis) void AfterFork() { AllForkGuards().mutex.Unlock(); }

}  // namespace

ForkGuard::ForkGuard() {
  ForkGuards& guards = AllForkGuards();
  [[maybe_unused]] static const int registered =
      ::pthread_atfork(BeforeFork, AfterFork, &ForkGuard::AfterForkInChild);
  const MutexLock lock(guards.mutex);
  guards.sockets.try_emplace(this);
}

ForkGuard::~ForkGuard() {
  const MutexLock lock(AllForkGuards().mutex);
  AllForkGuards().sockets.erase(this);
}

Status ForkGuard::Refusal() {
  return {Code::kFailedPrecondition,
          "this process is a forked child, and the connection to the job belongs to its parent; "
          "make the call there"};
}

void ForkGuard::DropInChild(uint16_t port) {
  const MutexLock lock(AllForkGuards().mutex);
  AllForkGuards().sockets[this].ports.push_back(port);
}

void ForkGuard::DropInChild(const net::SocketAddress& peer) {
  const MutexLock lock(AllForkGuards().mutex);
  AllForkGuards().sockets[this].peers.push_back(peer);
}

void ForkGuard::AfterForkInChild() {
  AfterFork();
  const MutexLock lock(AllForkGuards().mutex);
  const auto guards = std::exchange(AllForkGuards().sockets, {});
  if (guards.empty()) return;
  for (const auto& [guard, sockets] : guards) guard->in_child_ = true;

  // ZeroMQ does not say which descriptors are its own.
  DIR* open_files = ::opendir("/proc/self/fd");
  if (open_files == nullptr) return;
  while (const dirent* entry = ::readdir(open_files)) {
    if (entry->d_name[0] == '.') continue;
    const int fd = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (std::ranges::any_of(guards, [fd](const auto& guard) { return guard.second.Include(fd); }))
      ::close(fd);
  }
  ::closedir(open_files);
}

}  // namespace gradwire::internal
