// Builds and verifies the messages of schemas/frame.fbs.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"
#include "schemas/frame_generated.h"

namespace gradwire::wire {

inline constexpr uint16_t kProtocolVersion = 2;
// A smaller piece is copied into the packed frame: ZeroMQ gains nothing from sharing it.
inline constexpr size_t kOwnFrameBytes = 8192;
// Each message costs this much beyond its bytes, so that a window also bounds their number.
inline constexpr size_t kMessageCost = 256;

using Frames = std::vector<Buffer>;

struct Header {
  fb::Signal signal = fb::Signal::None;
  Status reason;  // Why the session ends, if the signal is Reset.
  uint64_t job = 0;
  NodeId sender;
  uint64_t sender_incarnation = 0;
  uint64_t receiver_incarnation = 0;
  uint64_t sequence = 0;
  uint64_t consumed = 0;
};

class FrameWriter {
 public:
  // Adds an entry, whose piece is the entry.piece_bytes() bytes of `payload` at `offset`.
  void Add(const fb::Entry& entry, std::string_view head, const Buffer& payload, size_t offset) {
    entries_.push_back(entry);
    Pack(head.data(), head.size());
    if (entry.piece_bytes() < kOwnFrameBytes) {
      Pack(payload.data() + offset, entry.piece_bytes());
    } else {
      pieces_.push_back(payload.Slice(offset, entry.piece_bytes()));
    }
    bytes_ += head.size() + entry.piece_bytes();
  }
  size_t entries() const { return entries_.size(); }
  size_t bytes() const { return bytes_; }
  // Appends the message to `frames` and starts the next. Returns its cost against the window.
  uint64_t Finish(const Header& header, Frames& frames);

 private:
  void Pack(const void* bytes, size_t size) {
    if (size == 0) return;
    if (size > packed_.size() - packed_bytes_) Grow(size);
    std::memcpy(packed_.data() + packed_bytes_, bytes, size);
    packed_bytes_ += size;
  }
  void Grow(size_t more);

  flatbuffers::FlatBufferBuilder builder_{256};
  std::vector<fb::Entry> entries_;
  Buffer packed_;
  size_t packed_bytes_ = 0;
  Frames pieces_;  // The pieces that get a frame of their own.
  size_t bytes_ = 0;
};

// One entry of a received message. Its fields point into the message's frames or header.
struct ReadEntry {
  const fb::Entry* entry = nullptr;
  std::string_view head;
  std::string_view piece;
  const Buffer* frame = nullptr;  // The piece's own frame, or null if the piece was packed.
};

struct ReadMessage {
  Header header;
  std::vector<ReadEntry> entries;
  uint64_t cost = 0;
  bool lent = false;                  // Whether the peer can still change the heads and pieces.
  std::vector<uint64_t> header_copy;  // Holds a lent header, aligned, while it is in use.
};

// Checks everything that can be checked without a session. Another protocol version gives
// kFailedPrecondition, and anything malformed kInvalidArgument.
Status ReadFrames(const Frames& frames, ReadMessage& message);
// Like ReadFrames, for frames that the peer can still change. It checks a copy of the header.
Status ReadLentFrames(const Frames& frames, ReadMessage& message);

}  // namespace gradwire::wire
