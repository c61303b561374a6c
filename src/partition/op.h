// One partition's share of a table call, and its form on the wire (schemas/table.fbs).
#pragma once

#include <cstdint>
#include <span>

#include "base/limits.h"
#include "partition/op_kind.h"
#include "rpc/message.h"
#include "store/spec.h"

namespace gradwire::ps {

using ops::Is;

inline constexpr int kSchedulerWriter = -1;
inline constexpr int kReader = INT32_MIN;
constexpr int GroupWriter(int server_group) { return -2 - server_group; }

// Builds the head that a client gives to PackRequest.
fb::OpHead MakeHead(const ops::Kind& kind, uint64_t table, uint64_t step, int writer,
                    uint32_t generation, uint32_t drops);

// Except for `kind`, `payload`, `trace` and `time`, the fields are those of fb::OpHead and
// fb::Part.
struct Op {
  static Op FromWire(const fb::OpHead& head, const fb::Part& part, Buffer payload, uint64_t trace);
  fb::OpHead WireHead() const { return MakeHead(kind, table, step, writer, generation, drops); }
  fb::Part WirePart() const {
    return {sequence, watermark, chunk, payload.size(), partition, keys};
  }

  ops::Kind kind;
  uint64_t table = 0;
  uint64_t step = 0;
  int writer = 0;
  uint32_t generation = 0;
  uint32_t partition = 0;
  uint32_t keys = 0;
  uint64_t sequence = 0;  // 0 in a write that a primary makes by itself.
  uint64_t watermark = 0;
  uint64_t chunk = 0;
  Buffer payload;
  uint64_t trace = 0;
  uint32_t drops = 0;
  uint64_t time = 0;  // As in fb::LogEntry. The primary sets it when it logs a write.
};

constexpr bool IsWrite(const ops::Kind& kind) {
  if (const auto* other = std::get_if<ops::Unknown>(&kind))
    return other->code >= fb::OpKind::Create;
  return kind.index() >= ops::Kind(ops::Create{}).index();
}

// Whether a reader may send it.
constexpr bool IsForReaders(const ops::Kind& kind) {
  return Is<ops::Pull, ops::Scan, ops::Describe, ops::State>(kind);
}

// Whether a synchronous table holds such a write until the write's step is applied.
constexpr bool WaitsForStepEnd(const ops::Kind& kind) {
  return Is<ops::Push, ops::PushPull, ops::Edit, ops::Offer, ops::Tune, ops::Measure>(kind);
}

// A Keep is held too, but only until its step begins.
constexpr bool IsStageable(const ops::Kind& kind) {
  return WaitsForStepEnd(kind) || Is<ops::Keep>(kind);
}

// Whether such a write may make a table take more memory.
constexpr bool CarriesRows(const ops::Kind& kind) {
  return Is<ops::Push, ops::PushPull, ops::Set, ops::Edit, ops::Load, ops::LoadValues>(kind);
}

// Whether an operation on rows has no floats after its keys.
constexpr bool OnlyKeys(const ops::Kind& kind) {
  return Is<ops::Pull, ops::Erase, ops::Keep>(kind);
}

// Whether the keys are followed by how often each occurred.
inline bool CarriesUses(const ops::Kind& kind, const store::Spec& spec) {
  return spec.counts_uses() && Is<ops::Push, ops::PushPull>(kind);
}

// Values that bypass the optimizer travel exactly, whatever the table's wire type is.
inline WireType WireOf(const ops::Kind& kind, const store::Spec& spec) {
  return Is<ops::Set, ops::Edit>(kind) ? WireType::kFloat32 : spec.options.wire;
}

inline constexpr size_t kRequestParts = limits::kPartitions;

// The operation was not taken, for a reason that will pass. The client sends it again.
inline constexpr Code kRetry = Code::kUnavailable;
// The operation has no answer until the nodes that the message names have done something.
inline constexpr Code kWaiting = Code::kDeadlineExceeded;
// An earlier step was not applied, and the message is its fb::FailedStep. A read or a Step may get
// this answer. The Step has then been taken all the same.
inline constexpr Code kFailedStep = Code::kDataLoss;

using Ops = PooledVector<Op>;

// `payload` holds the parts' bytes, each padded to 8 except perhaps the last.
rpc::Message PackRequest(std::span<const fb::OpRun> runs, std::span<const fb::Part> parts,
                         Buffer payload);
rpc::Message PackRequest(const Op& only);
Result<Ops> UnpackRequest(const rpc::Message& request);

rpc::Message PackAppends(std::span<const fb::LogEntry> entries, Buffer payload);
// The entries point into the request, and each has its operation at the same index.
struct Appends {
  std::span<const fb::LogEntry> entries;
  Ops ops;
};
Result<Appends> UnpackAppends(const rpc::Message& request);
Result<Appends> UnpackEntries(std::span<const fb::LogEntry> entries, const rpc::Message& message);

using PartResults = PooledVector<Result<Buffer>>;
// Results that are adjacent in memory are not copied.
rpc::Message PackReply(const PartResults& results);
Result<PartResults> UnpackReply(const rpc::Message& reply, size_t parts);

}  // namespace gradwire::ps
