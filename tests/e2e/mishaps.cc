// Loaded by LD_PRELOAD, this gives a program the troubles of a real host. Each lasts while a file
// of its name is in the working folder.
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <pthread.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdarg>
#include <filesystem>
#include <new>
#include <string>
#include <thread>

namespace {

bool Befalls(const char* mishap) { return ::access(mishap, F_OK) == 0; }

void WaitOut(const char* mishap) {
  while (Befalls(mishap)) std::this_thread::sleep_for(std::chrono::milliseconds(10));
}

template <typename Function>
Function* Real(const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

void BeforeSync(int fd) {
  std::error_code ignored;
  const std::string path =
      std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
  if (path.find("/partition-") != std::string::npos) WaitOut("hung-checkpoints");
  if (path.find("/recovery/") != std::string::npos) WaitOut("hung-state");
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int fsync(int fd) {
  BeforeSync(fd);
  return Real<int(int)>("fsync")(fd);
}

int fdatasync(int fd) { return fsync(fd); }

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = (flags & O_CREAT) != 0 ? va_arg(rest, int) : 0;
  va_end(rest);
  const std::string_view name = path;
  const bool partition = name.find("/partition-") != std::string::npos;
  if (partition ? Befalls("no-memory-for-partitions")
                : name.ends_with("/manifest.json") && Befalls("no-memory-for-manifests"))
    throw std::bad_alloc();
  // NFS answers from its cache, which may be stale.
  const bool stale = Befalls((flags & O_CREAT) != 0 ? "stale-folder" : "stale-files");
  if (!stale || !partition) return Real<int(const char*, int, ...)>("open")(path, flags, mode);
  ::close(::creat("told-not-found", 0600));
  errno = ENOENT;
  return -1;
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*work)(void*),
                   void* argument) noexcept {
  if (Befalls(("no-threads-" + std::to_string(::getpid())).c_str())) return EAGAIN;
  return Real<decltype(pthread_create)>("pthread_create")(thread, attributes, work, argument);
}

int getaddrinfo(const char* host, const char* port, const addrinfo* hints, addrinfo** found) {
  if (host != nullptr && std::string_view(host) == "localhost" &&
      (hints->ai_flags & AI_NUMERICHOST) == 0)
    WaitOut("hung-names");
  return Real<decltype(getaddrinfo)>("getaddrinfo")(host, port, hints, found);
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
