#pragma once

#include <atomic>
#include <deque>
#include <memory>

#include "base/descriptor.h"
#include "net/shm/ring.h"

namespace gradwire::net {

// One end of a connection through shared memory: a ring each way, and a Unix socket that wakes a
// peer that sleeps and reports one that has died.
//
// The memory is a memfd, which has no name to open or to leave behind, and is not counted against
// /dev/shm. It is sealed, so that the peer cannot shrink it and crash this process.
class SharedLink {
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
  ~SharedLink();

  // Queues the message if the ring is full. Returns false if it exceeds the ring's limits.
  bool Send(const Frames& frames);
  // Writes queued messages to the ring, as far as there is room.
  void Flush();
  bool readable() const { return reader_.readable(); }
  bool Peek(Frames& frames) { return reader_.Peek(frames); }
  void Pop();

  // This descriptor becomes readable when the peer wakes this end or goes away.
  int descriptor() const { return socket_.get(); }
  // Reads the wake-up bytes from the socket. Returns false if the peer has gone.
  bool DrainSocket() const;
  // Tells the peer that this end has gone.
  void HangUp() const;

  // Another thread may call these two while Send runs.
  bool HasWork() const { return readable() || outgoing_.read.load() >= read_awaited_.load(); }
  // While `sleeping` is set, the peer wakes this end when there is work.
  void SetSleeping(bool sleeping);

 private:
  static constexpr uint64_t kNothing = ~uint64_t{0};
  void Write(const Frames& frames);
  void Wake(std::atomic<uint32_t>& sleeps) const;

  const Descriptor socket_;
  Ring* const rings_;
  Ring& outgoing_;
  Ring& incoming_;
  RingWriter writer_;
  RingReader reader_;
  std::deque<Frames> backlog_;
  std::atomic<uint64_t> read_awaited_ = kNothing;  // Where the reader must be for backlog_[0].
};

}  // namespace gradwire::net
