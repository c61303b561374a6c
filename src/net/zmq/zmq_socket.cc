#include "net/zmq/zmq_socket.h"

#include <cerrno>
#include <memory>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#endif

#include "base/limits.h"

namespace gradwire::net {
namespace {

// Below this size, sharing a frame with ZeroMQ costs more than copying it, and a received frame is
// a slice of ZeroMQ's read buffer, at any alignment.
constexpr size_t kSharedFrameBytes = 8192;

// ThreadSanitizer cannot see that ZeroMQ's pipes order a frame's sender before its receiver.
#ifdef __SANITIZE_THREAD__
void HandOver(zmq::message_t& frame) { __tsan_release(frame.data()); }
void TakeOver(void* data) { __tsan_acquire(data); }
#else
void HandOver(zmq::message_t& /*frame*/) {}
void TakeOver(void* /*data*/) {}
#endif

// Retries a ZeroMQ call after EINTR, but not for ever, since a forked child always gets EINTR.
bool Uninterrupted(const auto& call, auto... arguments) {
  for (int tries = 0; tries < 1000; ++tries) {
    if (call(arguments...) >= 0) return true;
    if (zmq_errno() != EINTR) break;
  }
  return false;
}

bool SendFrame(zmq::socket_t& socket, zmq::message_t frame, bool more) {
  const int flags = ZMQ_DONTWAIT | (more ? ZMQ_SNDMORE : 0);
  HandOver(frame);
  return Uninterrupted(zmq_msg_send, frame.handle(), socket.handle(), flags);
}

zmq::message_t ToMessage(const Buffer& buffer) {
  if (buffer.size() < kSharedFrameBytes) return zmq::message_t(buffer.data(), buffer.size());
  // This runs on an I/O thread or inside a send, so it only drops the reference.
  const auto release = [](void* data, void* held) {
    TakeOver(data);
    delete static_cast<Buffer*>(held);
  };
  auto* held = new Buffer(buffer);
  Own(*held);  // ZeroMQ cannot give a frame back.
  return zmq::message_t(held->data(), held->size(), release, held);
}

Buffer ToBuffer(zmq::message_t& message) {
  TakeOver(message.data());
  if (message.size() < kSharedFrameBytes || reinterpret_cast<uintptr_t>(message.data()) % 8 != 0) {
    return Buffer::Copy(message.to_string_view());
  }
  const auto owner = std::make_shared<zmq::message_t>(std::move(message));
  return {owner, owner->data(), owner->size()};
}

void PinIfHighest(zmq::message_t& frame, PinnedFrames& pinned) {
  constexpr uintptr_t kHeapBytes = 64 * limits::kMiB;  // glibc aligns a thread's heap to this size.
  // A frame that came through no descriptor is its sender's own memory.
  if (frame.size() < 64 * limits::kKiB || zmq_msg_get(frame.handle(), ZMQ_SRCFD) < 0) return;
  const auto address = reinterpret_cast<uintptr_t>(frame.data());
  zmq::message_t& pin = pinned[address / kHeapBytes % pinned.size()];
  const auto held = reinterpret_cast<uintptr_t>(pin.data());
  if (pin.empty() || held < address || held / kHeapBytes != address / kHeapBytes) pin.copy(frame);
}

}  // namespace

void BindSocket(zmq::socket_t& socket, const std::string& endpoint) {
  if (!Uninterrupted(zmq_bind, socket.handle(), endpoint.c_str())) throw zmq::error_t();
}

void ConnectSocket(zmq::socket_t& socket, const std::string& endpoint) {
  if (!Uninterrupted(zmq_connect, socket.handle(), endpoint.c_str())) throw zmq::error_t();
}

void MonitorSocket(zmq::socket_t& socket, const std::string& name, int events) {
  if (!Uninterrupted(zmq_socket_monitor, socket.handle(), name.c_str(), events))
    throw zmq::error_t();
}

bool SendFrames(zmq::socket_t& socket, const Frames& frames, std::string_view routing_id) {
  if (!routing_id.empty() && !SendFrame(socket, zmq::message_t(routing_id), true)) return false;
  for (size_t i = 0; i < frames.size(); ++i) {
    if (!SendFrame(socket, ToMessage(frames[i]), i + 1 < frames.size())) return false;
  }
  return true;
}

bool ReceiveFrames(zmq::socket_t& socket, Frames& frames, Blocking blocking, zmq::message_t* source,
                   PinnedFrames* pinned) {
  const int flags = blocking == Blocking::kYes ? 0 : ZMQ_DONTWAIT;
  zmq::message_t frame;
  for (bool more = true; more; source = nullptr) {
    zmq::message_t& into = source != nullptr ? *source : frame;
    if (!Uninterrupted(zmq_msg_recv, into.handle(), socket.handle(), flags)) return false;
    more = into.more();
    if (pinned != nullptr) PinIfHighest(into, *pinned);
    if (source == nullptr) frames.push_back(ToBuffer(frame));
  }
  return true;
}

}  // namespace gradwire::net
