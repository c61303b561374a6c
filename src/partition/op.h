// One partition's share of a table call, and its form on the wire (schemas/table.fbs).
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "rpc/message.h"
#include "schemas/table_generated.h"
#include "store/spec.h"

namespace gradwire::ps {

using fb::OpKind;

inline constexpr int kSchedulerWriter = -1;
constexpr int GroupWriter(int server_group) { return -2 - server_group; }

struct Op {
  static Op FromWire(const fb::OpHead& head, const fb::Part& part, Buffer payload, uint64_t trace);
  fb::OpHead WireHead() const { return {table, step, argument, writer, generation, drops, kind}; }
  fb::Part WirePart() const {
    return {sequence, watermark, chunk, payload.size(), partition, keys};
  }

  OpKind kind = OpKind::Pull;
  uint64_t table = 0;
  uint64_t step = 0;
  uint64_t argument = 0;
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
};

constexpr bool IsWrite(OpKind kind) { return kind >= OpKind::Create; }

// On a synchronous table, these are kept until their step is applied.
constexpr bool IsStageable(OpKind kind) {
  return kind == OpKind::Push || kind == OpKind::PushPull || kind == OpKind::Edit ||
         kind == OpKind::Offer || kind == OpKind::Tune || kind == OpKind::Measure;
}

// These may make a table take more memory.
constexpr bool CarriesRows(OpKind kind) {
  return kind == OpKind::Push || kind == OpKind::PushPull || kind == OpKind::Set ||
         kind == OpKind::Edit || kind == OpKind::Load || kind == OpKind::LoadValues;
}

// Values that are written past the optimizer travel exactly.
inline WireType WireOf(OpKind kind, const store::Spec& spec) {
  return kind == OpKind::Set || kind == OpKind::Edit ? WireType::kFloat32 : spec.options.wire;
}

inline constexpr size_t kRequestParts = 1024;

// Two answers that are not final. Retry: the operation was not taken, for a reason that passes.
// Waiting: it cannot be answered until the nodes named have done something.
inline constexpr Code kRetry = Code::kUnavailable;
inline constexpr Code kWaiting = Code::kDeadlineExceeded;
// The answer to a Step, which has been taken, or to a read, if an earlier step was not applied. Its
// message is an fb::FailedStep.
inline constexpr Code kFailedStep = Code::kDataLoss;

// `payload` holds the parts' bytes, each padded to 8 except perhaps the last.
rpc::Message PackRequest(const fb::OpHead& head, std::span<const fb::Part> parts, Buffer payload);
Result<std::vector<Op>> UnpackRequest(const rpc::Message& request);

using PartResults = std::vector<Result<Buffer>>;
rpc::Message PackReply(const PartResults& results);
Result<PartResults> UnpackReply(const rpc::Message& reply, size_t parts);

}  // namespace gradwire::ps
