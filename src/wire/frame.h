// Builds and verifies the messages of schemas/frame.fbs.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "gradwire/buffer.h"
#include "gradwire/node_id.h"
#include "gradwire/status.h"
#include "schemas/frame_generated.h"

namespace gradwire::wire {

inline constexpr uint16_t kProtocolVersion = 1;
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
  void Add(const fb::Entry& entry, std::string_view head, const Buffer& payload, size_t offset);
  size_t entries() const { return entries_.size(); }
  size_t bytes() const { return bytes_; }
  // Appends the message to `frames` and starts the next. Returns its cost against the window.
  uint64_t Finish(const Header& header, Frames& frames);

 private:
  flatbuffers::FlatBufferBuilder builder_;
  std::vector<fb::Entry> entries_;
  std::string packed_;
  Frames pieces_;
  size_t bytes_ = 0;
};

struct ReadEntry {
  fb::Entry entry;
  std::string_view head;  // Points into the frames.
  Buffer piece;
};

struct ReadMessage {
  Header header;
  std::vector<ReadEntry> entries;
  uint64_t cost = 0;
};

// Checks everything that can be checked without a session. Another protocol version gives
// kFailedPrecondition, and anything malformed kInvalidArgument.
Status ReadFrames(const Frames& frames, ReadMessage& message);

}  // namespace gradwire::wire
