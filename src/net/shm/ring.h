// A queue of messages in memory that two processes share, from one writer to one reader.
//
// Each end keeps its own position and checks all that it loads, since the other may write anything
// at any time. A message counts once `written` has passed it, so a writer that dies in the middle
// of one leaves nothing half done.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "base/limits.h"
#include "net/link.h"

namespace gradwire::net {

// Memory that is all zeros is an empty ring. Positions count bytes from the connection's start.
//
// A message is 64-bit words with its number of frames and their sizes, then the frames, each of
// these padded to a cache line. It starts at its position modulo kLapBytes and runs on past the
// end of the lap, so it is always in one piece, and only pages that were needed take up memory.
struct Ring {
  static constexpr uint16_t kVersion = 1;
  // A lap is small enough to stay in cache. A larger message has the ring to itself.
  static constexpr size_t kLapBytes = 2 * limits::kMiB;

  // The two positions are two cache lines apart, since CPUs fetch lines in pairs.
  alignas(128) std::atomic<uint64_t> written;
  alignas(128) std::atomic<uint64_t> read;
  // An end sets its flag when it is about to sleep, and the end that wakes it clears the flag.
  alignas(128) std::atomic<uint32_t> reader_sleeps;
  std::atomic<uint32_t> writer_sleeps;
  alignas(4096) std::byte bytes[kLapBytes + Link::kMessageBytes];
};

class RingWriter {
 public:
  explicit RingWriter(Ring& ring) : ring_(ring) {}

  // Returns the size that a message has in the ring, or 0 if it exceeds the limits.
  static size_t SizeOf(const Frames& frames);
  // Returns the position that the reader must reach before a message of `size` bytes fits.
  uint64_t ReadNeededFor(size_t size) const;
  bool HasRoom(size_t size);
  // HasRoom must be true for the message.
  void Write(const Frames& frames);

 private:
  Ring& ring_;
  uint64_t written_ = 0;
  uint64_t read_ = 0;  // ring_.read as last seen, which saves a cache miss for each message.
};

class RingReader {
 public:
  explicit RingReader(Ring& ring) : ring_(ring) {}

  bool readable() const { return ring_.written.load() != read_; }
  // Appends the next message's frames, which point into the ring and own nothing. The ring must be
  // readable. Returns false if the message is malformed.
  bool Peek(Frames& frames);
  // Gives the space of the message that Peek read back to the writer.
  void Pop() { ring_.read.store(read_ = next_); }

 private:
  Ring& ring_;
  uint64_t read_ = 0;
  uint64_t next_ = 0;  // The end of the message that Peek read.
};

}  // namespace gradwire::net
