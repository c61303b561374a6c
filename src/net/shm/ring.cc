#include "net/shm/ring.h"

#include <algorithm>

namespace gradwire::net {
namespace {

constexpr uint64_t WholeLines(uint64_t bytes) { return (bytes + 63) & ~uint64_t{63}; }
constexpr uint64_t PrefixBytes(uint64_t frames) { return WholeLines(8 * (1 + frames)); }

// The access is atomic, so that the compiler cannot load a word again after it has been checked.
std::atomic_ref<uint64_t> WordOf(std::byte* message, size_t index) {
  return std::atomic_ref(reinterpret_cast<uint64_t*>(message)[index]);
}

}  // namespace

size_t RingWriter::SizeOf(const Frames& frames) {
  size_t size = PrefixBytes(frames.size());
  for (const Buffer& frame : frames) {
    if (frame.size() > limits::kFrameBytes) return 0;
    size += WholeLines(frame.size());
  }
  return frames.size() <= Link::kFrames && size <= Link::kMessageBytes ? size : 0;
}

uint64_t RingWriter::ReadNeededFor(size_t size) const {
  const uint64_t beside = Ring::kLapBytes - std::min(size, Ring::kLapBytes);
  return written_ - std::min(written_, beside);
}

bool RingWriter::HasRoom(size_t size) {
  const uint64_t needed = ReadNeededFor(size);
  // A reader that lies about its position only has its own messages overwritten.
  return read_ >= needed || (read_ = ring_.read.load()) >= needed;
}

void RingWriter::Write(const Frames& frames) {
  std::byte* const message = ring_.bytes + written_ % Ring::kLapBytes;
  WordOf(message, 0).store(frames.size(), std::memory_order_relaxed);
  size_t size = PrefixBytes(frames.size());
  for (size_t i = 0; i < frames.size(); ++i) {
    WordOf(message, 1 + i).store(frames[i].size(), std::memory_order_relaxed);
    std::ranges::copy(frames[i].bytes(), message + size);
    size += WholeLines(frames[i].size());
  }
  ring_.written.store(written_ += size);
}

bool RingReader::Peek(Frames& frames) {
  const uint64_t available = std::min(ring_.written.load() - read_, uint64_t{Link::kMessageBytes});
  std::byte* const message = ring_.bytes + read_ % Ring::kLapBytes;
  const uint64_t count = WordOf(message, 0).load(std::memory_order_relaxed);
  if (count > Link::kFrames) return false;
  uint64_t size = PrefixBytes(count);
  for (size_t i = 0; i < count; ++i) {
    const uint64_t bytes = WordOf(message, 1 + i).load(std::memory_order_relaxed);
    if (bytes > limits::kFrameBytes || size + bytes > available) return false;
    frames.emplace_back(nullptr, message + size, bytes);
    size += WholeLines(bytes);
  }
  next_ = read_ + size;
  return size <= available;
}

}  // namespace gradwire::net
