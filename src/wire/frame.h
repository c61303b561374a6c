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
// Charged for each message, so that a window also bounds their number.
inline constexpr size_t kMessageCost = 256;

using Frames = std::vector<Buffer>;

struct Header {
  fb::Signal signal = fb::Signal::None;
  Status reason;  // Of a reset.
  uint64_t job = 0;
  NodeId sender;
  uint64_t sender_incarnation = 0;
  uint64_t receiver_incarnation = 0;
  uint64_t sequence = 0;
  uint64_t consumed = 0;
};

class FrameWriter {
 public:
  // `piece` is entry.piece_bytes() of `payload`, from `offset`.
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
  Frames pieces_;
  size_t bytes_ = 0;
};

// Points into the frames.
struct ReadEntry {
  const fb::Entry* entry = nullptr;
  std::string_view head;
  std::string_view piece;
  const Buffer* frame = nullptr;  // If the piece has one to itself.
};

struct ReadMessage {
  Header header;
  std::vector<ReadEntry> entries;
  uint64_t cost = 0;
  bool lent = false;  // The peer can still change heads and pieces.
  std::vector<uint64_t> header_copy;
};

// Checks everything that can be checked without a session. Another protocol version gives
// kFailedPrecondition, and anything malformed kInvalidArgument.
Status ReadFrames(const Frames& frames, ReadMessage& message);
// The same for frames that the peer can still change. It checks a copy of the header.
Status ReadLentFrames(const Frames& frames, ReadMessage& message);

}  // namespace gradwire::wire
