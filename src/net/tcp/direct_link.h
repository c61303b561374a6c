#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/descriptor.h"
#include "base/recycler.h"
#include "net/link.h"

namespace gradwire::net {

// One end of a plain TCP connection. A message on it is 32-bit words with its number of frames and
// their sizes, and then the frames. Frames go to the kernel from the sender's memory, and come from
// the kernel into the memory that the receiver picks.
class DirectLink final : public Link, private Poller::Likely {
 public:
  // `socket` must be connected and non-blocking.
  explicit DirectLink(Descriptor socket) : socket_(std::move(socket)) {}

  void Open(Poller& poller, uint64_t token) override;
  void Close() override;
  void Send(const Frames& frames) override;
  void Reclaim(Bytes memory) override;
  void OnEvent(uint32_t events) override;
  Progress Poll(ConnectionId connection, Receiver& receiver) override;
  bool HasWork() const override { return readable_ || has_leftovers_; }
  Poller::Likely* likely() override { return this; }
  std::optional<int> FailedAttempts() const override;

 private:
  // Each read also fills this buffer with what follows, so a small message takes one system call.
  static constexpr size_t kAheadBytes = 4096;
  static_assert(sizeof(uint32_t) * (1 + kFrames) <= kAheadBytes);

  // This runs beside any call but Poll and OnEvent, so no other call touches what is read ahead.
  bool TryRead() override;
  void Flush();
  // Reads into `place`, and then ahead. Returns how much went into `place`, or nothing if the
  // socket had no bytes.
  std::optional<size_t> Read(std::span<std::byte> place);
  Bytes ahead() const { return Bytes(ahead_).subspan(ahead_begin_, ahead_end_ - ahead_begin_); }
  // Fills sizes_ if the next message's sizes have been read ahead. Returns false if they are wrong.
  bool TakeSizes();
  // Reads on in the last of frames_. Returns whether that frame is whole.
  bool FillFrame();

  const Descriptor socket_;
  Poller* poller_ = nullptr;  // Null unless the link is open.
  uint64_t token_ = 0;

  PooledDeque<Buffer> unsent_;  // None of these is empty.
  bool awaits_room_ = false;    // The socket is full, and the poller will report room.

  bool readable_ = false;       // The socket may have bytes.
  bool has_leftovers_ = false;  // Bytes were read ahead, and Poll has not looked at them.
  bool ended_ = false;
  std::array<std::byte, kAheadBytes> ahead_;
  size_t ahead_begin_ = 0;  // ahead_begin_ <= ahead_end_ <= kAheadBytes.
  size_t ahead_end_ = 0;
  std::vector<uint32_t> sizes_;  // The sizes of the arriving message's frames. Empty between two.
  Frames frames_;       // The frames that have begun to arrive. All but the last are whole.
  size_t missing_ = 0;  // The bytes that the last of frames_ lacks.
  Frames delivered_;    // Poll reuses this.
};

}  // namespace gradwire::net
