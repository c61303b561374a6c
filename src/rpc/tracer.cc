#include "rpc/tracer.h"

#include <algorithm>

#include "base/text.h"

namespace gradwire::rpc {

std::string_view ToString(Hop hop) {
  constexpr std::array<std::string_view, 4> kNames = {"send", "receive", "reply", "done"};
  return kNames.at(static_cast<size_t>(hop));
}

std::string ToString(Method method) {
  const std::string_view name = fb::EnumNameMethod(method);
  return name.empty() ? "unknown" : AsciiLower(name);
}

void Tracer::Flushed(Time now) {
  const uint64_t count = count_.load(std::memory_order_relaxed);
  // Recent gives a reply the time of the next timed record, so only the last record needs a time.
  if (std::exchange(flushed_, count) == count) return;
  std::atomic<Time>& last = slots_[(count - 1) % kRingSize].time;
  if (last.load(std::memory_order_relaxed) == kNever) last.store(now, std::memory_order_release);
}

void Tracer::TimedOut(const CallTag& tag, Duration waited) {
  if (tag.method != Method::Message) return;
  log_.GaveUp("request", tag.handler.data(), tag.peer.ToString(), waited, tag.trace);
}

Tracer::Record Tracer::Read(const Slot& slot) {
  const uint64_t rest = slot.rest.load(std::memory_order_acquire);
  return {slot.time.load(std::memory_order_acquire),
          slot.trace.load(std::memory_order_acquire),
          slot.bytes.load(std::memory_order_acquire),
          {static_cast<Role>(rest >> 28 & 0xf), static_cast<int>(rest >> 32)},
          static_cast<Method>(rest & 0xffff),
          static_cast<Hop>(rest >> 24 & 0xf),
          static_cast<Code>(rest >> 16 & 0xff)};
}

std::vector<Tracer::Record> Tracer::Recent() const {
  std::vector<Record> records;
  Time next = clock_.Now();
  for (uint64_t index = count_.load(std::memory_order_acquire); index-- > 0;) {
    Record record = Read(slots_[index % kRingSize]);
    // The writer may have come round to this slot meanwhile.
    if (count_.load(std::memory_order_acquire) >= index + kRingSize) break;
    if (record.time == kNever) record.time = next;
    next = record.time;
    records.push_back(record);
  }
  std::ranges::reverse(records);
  return records;
}

void Tracer::Log(const Slot& slot, CallId call, Time started) {
  const Record record = Read(slot);
  if (!log_.Samples(record.trace)) return;
  std::vector<Field> fields = {{"request", record.trace},
                               {"peer", record.peer.ToString()},
                               {"method", ToString(record.method)},
                               {"call", call},
                               {"bytes", record.bytes}};
  if (record.hop >= Hop::kReply) fields.emplace_back("code", gradwire::ToString(record.code));
  if (record.hop == Hop::kDone) fields.emplace_back("us", Microseconds(record.time - started));
  log_.Write(LogLevel::kDebug, ToString(record.hop), fields);
}

}  // namespace gradwire::rpc
