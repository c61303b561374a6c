#include "server/replica.h"

namespace gradwire::ps {

Status Replica::Follow(const fb::LogEntry& entry, Op&& op, const store::FoundRows& found) {
  const Status result = state->Apply(op, found);
  if (static_cast<uint8_t>(result.code()) != entry.code()) {
    return Fail(Code::kInternal, "a write to partition ", partition,
                " had another result here than on its primary (", result,
                "); do all servers have the same optimizers?");
  }
  // Only the primary that took a capture writes it.
  if (Is<ops::Capture>(op.kind)) state->TakeCapturedTables();
  log.Append({entry.index_epoch(), result.code(), std::move(op)});
  return {};
}

fb::LogEntry Replica::Describe(uint64_t index, uint64_t to_ticket, uint64_t attempt) const {
  const auto& [made_in, result, op] = log.at(index);
  // A write that the primary made by itself names no partition.
  const fb::Part part(op.sequence, op.watermark, op.chunk, op.payload.size(), partition, op.keys);
  return {op.WireHead(), part,    to_ticket, attempt, index,
          log.trimmed(), op.time, epoch,     made_in, static_cast<uint8_t>(result)};
}

}  // namespace gradwire::ps
