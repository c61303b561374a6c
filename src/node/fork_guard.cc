#include "node/fork_guard.h"

#include <dirent.h>
#include <netinet/in.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <utility>

namespace gradwire::internal {
namespace {

// A fork happens to the whole process and its handlers take no argument, so this has to be global.
struct ForkGuards {
  std::mutex mutex;  // Guards the list and each guard's sockets. Held across a fork.
  std::vector<ForkGuard*> list;
};

ForkGuards& AllForkGuards() {
  static auto* const guards = new ForkGuards;  // Nodes may outlive the statics.
  return *guards;
}

// 0 for anything but a TCP socket.
uint16_t LocalTcpPort(int fd) {
  int protocol = 0;
  socklen_t size = sizeof protocol;
  if (::getsockopt(fd, SOL_SOCKET, SO_PROTOCOL, &protocol, &size) != 0) return 0;
  sockaddr_in6 address{};  // The port is in the same place in both families.
  size = sizeof address;
  ::getsockname(fd, reinterpret_cast<sockaddr*>(&address), &size);
  return protocol == IPPROTO_TCP ? ntohs(address.sin6_port) : 0;
}

}  // namespace

ForkGuard::ForkGuard() {
  ForkGuards& guards = AllForkGuards();
  [[maybe_unused]] static const int registered =
      ::pthread_atfork([] { AllForkGuards().mutex.lock(); }, [] { AllForkGuards().mutex.unlock(); },
                       &ForkGuard::AfterForkInChild);
  const std::lock_guard lock(guards.mutex);
  guards.list.push_back(this);
}

ForkGuard::~ForkGuard() {
  const std::lock_guard lock(AllForkGuards().mutex);
  std::erase(AllForkGuards().list, this);
}

Status ForkGuard::Refusal() {
  return {Code::kFailedPrecondition,
          "this process is a forked child, and the connection to the job belongs to its parent; "
          "make the call there"};
}

void ForkGuard::DropInChild(uint16_t port) {
  const std::lock_guard lock(AllForkGuards().mutex);
  ports_.push_back(port);
}

void ForkGuard::DropInChild(const net::SocketAddress& peer) {
  const std::lock_guard lock(AllForkGuards().mutex);
  peers_.push_back(peer);
}

bool ForkGuard::Owns(int fd) const {
  const uint16_t port = LocalTcpPort(fd);
  if (port == 0) return false;
  if (std::ranges::count(ports_, port) > 0) return true;
  net::SocketAddress remote{.size = sizeof(sockaddr_storage)};
  return ::getpeername(fd, reinterpret_cast<sockaddr*>(&remote.storage), &remote.size) == 0 &&
         std::ranges::any_of(peers_, [&](const net::SocketAddress& peer) {
           return peer.size == remote.size && std::memcmp(peer.get(), remote.get(), peer.size) == 0;
         });
}

void ForkGuard::AfterForkInChild() {
  const std::lock_guard lock(AllForkGuards().mutex, std::adopt_lock);
  const std::vector<ForkGuard*> guards = std::exchange(AllForkGuards().list, {});
  if (guards.empty()) return;
  for (ForkGuard* guard : guards) guard->in_child_ = true;

  // ZeroMQ does not say which descriptors are its own.
  DIR* open_files = ::opendir("/proc/self/fd");
  if (open_files == nullptr) return;
  while (const dirent* entry = ::readdir(open_files)) {
    if (entry->d_name[0] == '.') continue;
    const int fd = static_cast<int>(std::strtol(entry->d_name, nullptr, 10));
    if (std::ranges::any_of(guards, [fd](const ForkGuard* guard) { return guard->Owns(fd); })) {
      ::close(fd);
    }
  }
  ::closedir(open_files);
}

}  // namespace gradwire::internal
