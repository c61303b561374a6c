#include "wire/frame.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::wire {
namespace {

Status Malformed(std::string_view what) { return {Code::kInvalidArgument, std::string(what)}; }

uint64_t CostOf(const Frames& frames) {
  uint64_t cost = kMessageCost;
  for (const Buffer& frame : frames) cost += frame.size();
  return cost;
}

Status ReadEntries(const flatbuffers::Vector<const fb::Entry*>& entries, const Frames& frames,
                   ReadMessage& message) {
  std::vector<ReadEntry>& out = message.entries;
  uint64_t packed_bytes = 0;
  size_t own_frames = 0;
  for (const fb::Entry* entry : entries) {
    if (entry->kind() > fb::EntryKind::MAX || entry->stream() > 1) {
      return Malformed("an entry is of an unknown kind");
    }
    if (entry->payload_bytes() > limits::kMessageBytes ||
        entry->piece_bytes() > entry->payload_bytes() ||
        entry->reply_bytes() > limits::kFrameBytes) {
      return Malformed("an entry's length is out of range");
    }
    message.cost.reply_bytes += entry->reply_bytes();
    const bool own = entry->piece_bytes() >= kOwnFrameBytes;
    packed_bytes += uint64_t{entry->head_bytes()} + (own ? 0 : entry->piece_bytes());
    own_frames += own ? 1 : 0;
  }
  size_t next = packed_bytes > 0 ? 2 : 1;
  if (frames.size() != next + own_frames ||
      (packed_bytes > 0 && frames[1].size() != packed_bytes)) {
    return Malformed("the frames do not match the header");
  }

  std::string_view packed = packed_bytes > 0 ? frames[1].text() : std::string_view();
  const auto take = [&packed](size_t size) {
    const std::string_view taken = packed.substr(0, size);
    packed.remove_prefix(size);
    return taken;
  };
  for (const fb::Entry* entry : entries) {
    const std::string_view head = take(entry->head_bytes());
    const size_t size = entry->piece_bytes();
    if (size < kOwnFrameBytes) {
      out.push_back({entry, head, take(size)});
    } else if (const Buffer& frame = frames[next++]; frame.size() == size) {
      out.push_back({entry, head, frame.text(), &frame});
    } else {
      return Malformed("a frame's length does not match the header");
    }
  }
  return {};
}

Status Read(std::string_view header_bytes, const Frames& frames, ReadMessage& message) {
  message.entries.clear();
  message.cost = {};
  const auto* header = Verify<fb::Header>(header_bytes, fb::HeaderIdentifier());
  if (header == nullptr || !Aligned(header->entries())) {
    return Malformed("it has no valid Gradwire header");
  }
  message.header = {.signal = header->signal(),
                    .job = header->job(),
                    .sender = UnpackNode(header->sender()),
                    .sender_incarnation = header->sender_incarnation(),
                    .receiver_incarnation = header->receiver_incarnation(),
                    .sequence = header->sequence(),
                    .consumed = header->consumed()};
  if (header->signal() == fb::Signal::Reset) {
    message.header.reason = UnpackStatus(
        header->code() == 0 ? static_cast<uint8_t>(Code::kUnavailable) : header->code(),
        flatbuffers::GetStringView(header->reason()).substr(0, limits::kNameBytes));
    return {};
  }
  if (header->version() != kProtocolVersion) {
    return Fail(Code::kFailedPrecondition, "the sender speaks protocol version ", header->version(),
                " and the receiver version ", kProtocolVersion,
                "; run the same release of Gradwire on every node");
  }
  if (header->signal() > fb::Signal::MAX) return Malformed("it has an unknown signal");
  if (header->entries() == nullptr || header->entries()->size() == 0) return {};
  message.cost.bytes = CostOf(frames);
  return ReadEntries(*header->entries(), frames, message);
}

}  // namespace

void FrameWriter::Grow(size_t more) {
  const Buffer old = std::exchange(packed_, Buffer::Allocate(2 * (packed_bytes_ + more)));
  std::copy_n(old.data(), packed_bytes_, packed_.data());
}

void FrameWriter::Reclaim(Bytes memory) {
  for (Buffer& piece : pieces_) {
    if (Overlap(piece.bytes(), memory)) Own(piece);
  }
}

Cost FrameWriter::Finish(const Header& header, Frames& frames) {
  builder_.Clear();
  const auto reason = header.reason.ok() ? 0 : builder_.CreateString(header.reason.message());
  const auto entries = entries_.empty() ? 0 : builder_.CreateVectorOfStructs(entries_);
  fb::FinishHeaderBuffer(
      builder_,
      fb::CreateHeader(builder_, kProtocolVersion, header.signal,
                       static_cast<uint8_t>(header.reason.code()), reason, header.job,
                       PackNode(header.sender), header.sender_incarnation,
                       header.receiver_incarnation, header.sequence, header.consumed, entries));
  frames.push_back(Buffer::Copy(Finished(builder_)));
  if (packed_bytes_ > 0) frames.push_back(Buffer::Copy(packed_.bytes().first(packed_bytes_)));
  for (Buffer& piece : pieces_) frames.push_back(std::move(piece));

  const Cost cost{entries_.empty() ? 0 : CostOf(frames), std::exchange(reply_bytes_, 0)};
  entries_.clear();
  packed_bytes_ = 0;
  pieces_.clear();
  bytes_ = 0;
  return cost;
}

Status ReadFrames(const Frames& frames, ReadMessage& message) {
  const std::string_view header = frames.empty() ? "" : frames[0].text();
  if (header.empty() || !IsLent(frames[0])) return Read(header, frames, message);
  std::vector<uint64_t>& words = message.header_copy;
  words.resize(std::max(words.size(), header.size() / 8 + 1));
  char* copy = reinterpret_cast<char*>(words.data());
  return Read({copy, header.copy(copy, header.size())}, frames, message);
}

const fb::Entry* EntryOfNextFrame(const Frames& earlier) {
  const auto* header =
      earlier.empty() ? nullptr : Verify<fb::Header>(earlier[0].text(), fb::HeaderIdentifier());
  if (header == nullptr || header->entries() == nullptr || !Aligned(header->entries()))
    return nullptr;
  const auto own = [](const fb::Entry* entry) { return entry->piece_bytes() >= kOwnFrameBytes; };
  size_t frame = 1;
  for (const fb::Entry* entry : *header->entries()) {
    if (entry->head_bytes() > 0 || (entry->piece_bytes() > 0 && !own(entry))) frame = 2;
  }
  for (const fb::Entry* entry : *header->entries()) {
    if (own(entry) && frame++ == earlier.size()) return entry;
  }
  return nullptr;
}

}  // namespace gradwire::wire
