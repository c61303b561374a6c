// What a peer may leave in a shared ring: the reader's position in its lap, how much is said to be
// written, and the bytes from that position on.
#include <memory>

#include "fuzz/records.h"
#include "net/shm/ring.h"
#include "wire/frame.h"

namespace gradwire::fuzz {
namespace {

using net::Ring;

constexpr size_t kLine = 64;
// Zero bytes are messages with no frames, which would otherwise be read for as long as is claimed.
constexpr int kMostMessages = 512;

struct RingPrefix {
  uint64_t lines_before;
  uint64_t written;
};

// All inputs share one ring, since clearing megabytes would cost more than the run.
Ring& TheRing() {
  static const auto ring = std::make_unique<Ring>();
  return *ring;
}

// Has the reader take one message of that many lines, whose frame is never touched.
void SkipLines(Ring& ring, net::RingReader& reader, uint64_t lines) {
  if (lines == 0) return;
  const std::string prefix = BytesOf(uint64_t{1}) + BytesOf((lines - 1) * kLine);
  std::memcpy(ring.bytes, prefix.data(), prefix.size());
  ring.written = lines * kLine;
  net::Frames frames;
  Expect(reader.Peek(frames), "a message of ", lines, " lines was refused");
  reader.Pop();
  std::memset(ring.bytes, 0, prefix.size());
}

void ExpectWithin(std::string_view part, const Ring& ring) {
  const auto* begin = reinterpret_cast<const char*>(ring.bytes);
  Expect(part.empty() ||
             (part.data() >= begin && part.data() + part.size() <= begin + sizeof ring.bytes),
         "a message reaches outside the ring");
}

bool ReadAll(Ring& ring, net::RingReader& reader) {
  wire::ReadMessage message;
  bool accepted = true;
  for (int i = 0; i < kMostMessages && reader.readable(); ++i) {
    net::Frames frames;
    if (!reader.Peek(frames)) return false;
    for (const Buffer& frame : frames) ExpectWithin(frame.text(), ring);
    accepted &= wire::ReadFrames(frames, message).ok();
    for (const wire::ReadEntry& entry : message.entries) {
      ExpectWithin(entry.head, ring);
      ExpectWithin(entry.piece, ring);
    }
    const uint64_t before = ring.read;
    reader.Pop();
    Expect(ring.read > before && ring.read - before <= ring.written - before,
           "the reader stood still, or passed the writer");
  }
  return accepted;
}

bool RunRing(std::string_view input) {
  Ring& ring = TheRing();
  ring.read = 0;
  net::RingReader reader(ring);
  const auto prefix = Take<RingPrefix>(input);
  const uint64_t lines = prefix.lines_before % (Ring::kLapBytes / kLine);
  SkipLines(ring, reader, lines);

  const auto place = std::span(ring.bytes).subspan(lines * kLine, input.size());
  std::ranges::copy(std::as_bytes(std::span(input)), place.begin());
  ring.written = lines * kLine + prefix.written;
  const bool accepted = ReadAll(ring, reader);
  std::ranges::fill(place, std::byte{});
  return accepted;
}

Inputs RingSeeds() {
  const auto ring = std::make_unique<Ring>();
  net::RingWriter ring_writer(*ring);
  wire::FrameWriter writer;
  uint64_t first = 0;
  for (const uint32_t size : {5U, 0U, uint32_t{wire::kOwnFrameBytes}}) {
    writer.Add({1, 0, size, size, 4, 0, 1000, fb::Method::Message, fb::EntryKind::Request, 0, 0},
               "echo", Buffer::Adopt(std::vector<char>(size)), 0);
    net::Frames frames;
    writer.Finish({.job = 1, .sequence = 1}, frames);
    ring_writer.Write(frames);
    if (first == 0) first = ring->written;
  }
  const auto seed = [&ring](uint64_t lines_before, uint64_t written) {
    return BytesOf(RingPrefix{lines_before, written})
        .append(reinterpret_cast<const char*>(ring->bytes), written);
  };
  return {seed(0, ring->written), seed(Ring::kLapBytes / kLine - 1, first)};
}

const Target kRings("ring", {RunRing, RingSeeds});

}  // namespace
}  // namespace gradwire::fuzz
