#pragma once

#include <sys/epoll.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.h"
#include "base/descriptor.h"
#include "gradwire/status.h"

namespace gradwire::net {

// Waits for a transport's descriptors, and for work that appears in shared memory. It spins briefly
// if that has paid off lately, and then sleeps. One thread at a time may call WatchMemory, Expect,
// Wait, events and EndTurn. Any thread may call the other methods.
class Poller {
 public:
  class Memory {
   public:
    virtual ~Memory() = default;
    virtual bool HasWork() const = 0;
    // While `sleeping` is set, new work makes a watched descriptor readable.
    virtual void SetSleeping(bool sleeping) = 0;
  };

  // A descriptor that is worth reading without asking first whether it is readable.
  class Likely {
   public:
    virtual ~Likely() = default;
    // Returns whether anything has been read, which the next turn will find.
    virtual bool TryRead() = 0;
  };

  static Result<std::shared_ptr<Poller>> Create();
  Poller(Descriptor epoll, Descriptor wake);

  // Replaces the memory that Wait watches. It must stay valid until it is replaced.
  void WatchMemory(std::vector<Memory*> memory) { memory_ = std::move(memory); }
  // Likewise. A spin tries this source, which saves each of its messages a system call.
  void Expect(Likely* source) { likely_ = source; }
  // `token` identifies the descriptor in events(), and must not be 0.
  void Watch(int fd, uint64_t token, uint32_t events = EPOLLIN);
  void Change(int fd, uint64_t token, uint32_t events);
  void Forget(int fd);

  void Wait(Duration timeout);
  void Wake();
  // Lets a thread that was just given work start on it, unless the cores seem to be crowded.
  void YieldIfSpinning() const;
  // Returns the descriptors that have become ready since the last turn.
  std::span<const epoll_event> events() const { return std::span(events_).first(event_count_); }
  // Forgets the events. Now and then it looks for new ones, so that a source that always has work
  // cannot hide the others.
  void EndTurn();

 private:
  bool MemoryHasWork() const;
  bool Spin(Time began, Duration length);
  bool Sleep(Duration timeout);
  bool PollDescriptors(Duration timeout);

  const Descriptor epoll_;
  const Descriptor wake_;
  std::vector<Memory*> memory_;
  Likely* likely_ = nullptr;
  // These two flags let Wake skip its system call unless the waiting thread sleeps.
  std::atomic<bool> woken_ = false;
  std::atomic<bool> sleeping_ = false;
  std::atomic<bool> spinning_pays_ = false;

  std::array<epoll_event, 64> events_{};
  size_t event_count_ = 0;
  int turns_since_poll_ = 0;
  Time crowded_until_;
};

}  // namespace gradwire::net
