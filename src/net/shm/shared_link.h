#pragma once

#include <atomic>
#include <memory>

#include "base/descriptor.h"
#include "base/recycler.h"
#include "net/link.h"
#include "net/shm/ring.h"

namespace gradwire::net {

// One end of a connection through shared memory: a ring each way, and a Unix socket that wakes a
// peer that sleeps and reports one that has died.
//
// The memory is a memfd, which has no name to open or to leave behind, and is not counted against
// /dev/shm. It is sealed, so that the peer cannot shrink it and crash this process.
class SharedLink final : public Link, private Poller::Memory {
 public:
  // What a caller keeps from its offer until the answer.
  struct Invitation {
    Descriptor listener;
    uint64_t socket = 0;
    uint64_t token = 0;
  };
  static Result<Invitation> Invite();
  // Makes the listener's end. Fails unless the caller has this network namespace and this user.
  static Result<std::shared_ptr<SharedLink>> Accept(uint64_t socket, uint64_t token);
  // Makes the caller's end, once the listener has answered that it accepts the invitation.
  static Result<std::shared_ptr<SharedLink>> Join(const Invitation& invitation);

  SharedLink(Descriptor socket, Ring* rings, bool is_caller);
  SharedLink(const SharedLink&) = delete;
  ~SharedLink() override;

  void Open(Poller& poller, uint64_t token) override;
  void Close() override;
  void Send(const Frames& frames) override;
  void Reclaim(Bytes memory) override;
  void OnEvent(uint32_t events) override;
  // The frames are lent where they lie in the ring, so the receiver copies them to where it likes.
  Progress Poll(ConnectionId connection, Receiver& receiver) override;
  // Another thread may call this while Send runs.
  bool HasWork() const override {
    return reader_.readable() || outgoing_.read.load() >= read_awaited_.load() || peer_gone_;
  }
  Poller::Memory* memory() override { return this; }

 private:
  static constexpr uint64_t kNothing = ~uint64_t{0};

  void SetSleeping(bool sleeping) override;
  // Writes queued messages to the ring, as far as there is room.
  void Flush();
  void Write(const Frames& frames);
  void Wake(std::atomic<uint32_t>& sleeps) const;

  const Descriptor socket_;   // It becomes readable when the peer wakes this end or goes away.
  Poller* poller_ = nullptr;  // Null unless the link is open.
  Ring* const rings_;
  Ring& outgoing_;
  Ring& incoming_;
  RingWriter writer_;
  RingReader reader_;
  PooledDeque<Frames> backlog_;
  std::atomic<uint64_t> read_awaited_ = kNothing;  // Where the reader must be for backlog_[0].
  bool peer_gone_ = false;
  Frames frames_;  // Poll reuses this.
};

}  // namespace gradwire::net
