// Builds and verifies the messages of schemas/frame.fbs.
#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>
#include <vector>

#include "base/buffers.h"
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

// What a message counts against the window.
struct Cost {
  uint64_t total() const { return bytes + reply_bytes; }

  uint64_t bytes = 0;  // This includes kMessageCost.
  uint64_t reply_bytes = 0;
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
    reply_bytes_ += entry.reply_bytes();
  }
  // Copies the lent pieces that lie in `memory`.
  void Reclaim(Bytes memory);
  size_t entries() const { return entries_.size(); }
  size_t bytes() const { return bytes_; }
  // Appends the message to `frames` and starts the next.
  Cost Finish(const Header& header, Frames& frames);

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
  uint64_t reply_bytes_ = 0;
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
  Cost cost;
  std::vector<uint64_t> header_copy;  // Holds a lent header, aligned, while it is in use.
};

// Checks everything that can be checked without a session. Another protocol version gives
// kFailedPrecondition, and anything malformed kInvalidArgument. Of a lent header it checks a copy.
Status ReadFrames(const Frames& frames, ReadMessage& message);
// Returns the entry whose piece is the next frame of a message that has begun with `earlier`, or
// null if there is none. The entry points into the header, which must not be lent.
const fb::Entry* EntryOfNextFrame(const Frames& earlier);

}  // namespace gradwire::wire
