#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string_view>
#include <vector>

#include "base/log.h"
#include "rpc/message.h"

namespace gradwire::rpc {

// The four places where a call is seen, in order.
enum class Hop : uint8_t { kSend, kReceive, kReply, kDone };
std::string_view ToString(Hop hop);
// Such as "message" or "lookuproute".
std::string ToString(Method method);

// What the log says of a pending call.
struct CallTag {
  void Set(NodeId to, const Message& request) {
    trace = request.trace;
    peer = to;
    method = request.method;
    const size_t most = method == Method::Message ? handler.size() - 1 : 0;
    handler[request.head.copy(handler.data(), most)] = 0;
  }

  uint64_t trace = 0;
  NodeId peer;
  Method method = Method::Message;
  std::array<char, 48> handler{};  // The start of the handler's name, kept without allocating.
};

// Sees every message of one endpoint but heartbeats. It keeps the latest in a ring and logs a
// sample. It reads the clock only for a failure or a log line. Any thread may call Recent.
class Tracer {
 public:
  static constexpr size_t kRingSize = 256;
  struct Record {
    Time time;
    uint64_t trace = 0;
    uint64_t bytes = 0;
    NodeId peer;
    Method method = Method::Message;
    Hop hop = Hop::kSend;
    Code code = Code::kOk;
  };

  Tracer(const Clock& clock, Logger& log) : clock_(clock), log_(log) {}

  void Sent(const CallTag& tag, CallId call, uint64_t bytes, Time now) {
    Add({now, tag.trace, bytes, tag.peer, tag.method, Hop::kSend}, call);
  }
  // Sets the time to record for the requests and replies that are about to be dispatched.
  void Arrived(Time now) { arrived_ = now; }
  void Received(const Origin& from, uint64_t bytes) {
    Add({arrived_, from.trace, bytes, from.sender, from.method, Hop::kReceive}, from.call);
  }
  // A reply gets its time from the next call of Flushed.
  void Replied(const Origin& to, uint64_t bytes, Code code) {
    Add({kNever, to.trace, bytes, to.sender, to.method, Hop::kReply, code}, to.call);
  }
  void Flushed(Time now);
  void Done(const CallTag& tag, CallId call, Time started, const Result<Message>& result) {
    Add({result.ok() ? arrived_ : clock_.Now(), tag.trace, result.ok() ? result->payload.size() : 0,
         tag.peer, tag.method, Hop::kDone, result.status().code()},
        call, started);
  }
  // Logs the timeout of a user's message, since nothing will retry it.
  void TimedOut(const CallTag& tag, Duration waited);

  // Returns the latest records, oldest first. It works even while the endpoint's loop is stuck.
  std::vector<Record> Recent() const;

 private:
  // A Record packed into atomic words, which another thread may read while they are written.
  struct Slot {
    std::atomic<Time> time;
    std::atomic<uint64_t> trace, bytes, rest;
  };

  [[gnu::always_inline]] void Add(const Record& record, CallId call, Time started = kNever) {
    if (record.method == Method::Heartbeat) return;
    const uint64_t count = count_.load(std::memory_order_relaxed);
    Slot& slot = slots_[count % kRingSize];
    const uint64_t rest =
        uint64_t{static_cast<uint32_t>(record.peer.rank)} << 32 |
        static_cast<uint64_t>(record.peer.role) << 28 | static_cast<uint64_t>(record.hop) << 24 |
        static_cast<uint64_t>(record.code) << 16 | static_cast<uint64_t>(record.method);
    slot.time.store(record.time, std::memory_order_release);
    slot.trace.store(record.trace, std::memory_order_release);
    slot.bytes.store(record.bytes, std::memory_order_release);
    slot.rest.store(rest, std::memory_order_release);
    count_.store(count + 1, std::memory_order_release);
    if (log_.verbose()) [[unlikely]] {
      Log(slot, call, started);
    }
  }
  static Record Read(const Slot& slot);
  void Log(const Slot& slot, CallId call, Time started);

  const Clock& clock_;
  Logger& log_;
  Time arrived_;
  uint64_t flushed_ = 0;  // count_ at the last call of Flushed.
  std::atomic<uint64_t> count_ = 0;
  std::array<Slot, kRingSize> slots_;
};

}  // namespace gradwire::rpc
