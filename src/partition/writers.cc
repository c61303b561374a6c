#include "partition/writers.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

Status Early() { return {kRetry, "an earlier write has not arrived"}; }

}  // namespace

Result<const Writers::Writer*> Writers::Find(const Op& op) const {
  const auto found = writers_.find(op.writer);
  if (found == writers_.end() || found->second.generation < op.generation) return nullptr;
  if (found->second.generation == op.generation) return &found->second;
  return Status(Code::kAborted, "a newer process has taken this node's rank");
}

std::optional<Status> Writers::Check(const Op& write) const {
  GW_ASSIGN(const Writer* writer, Find(write));
  const uint64_t next = std::max(writer != nullptr ? writer->next : 1, write.watermark);
  if (write.sequence == next) return {};
  if (write.sequence > next) return Early();
  if (writer == nullptr || write.sequence < std::max(writer->watermark, write.watermark))
    return Status(Code::kCancelled, "its writer has given this write up");
  const auto refusal = writer->refusals.find(write.sequence);
  return refusal == writer->refusals.end() ? Status() : refusal->second;
}

Status Writers::CheckRead(const Op& read) const {
  GW_ASSIGN(const Writer* writer, Find(read));
  return read.sequence < (writer != nullptr ? writer->next : 1) ? Status() : Early();
}

bool Writers::EndsCleanlyAt(const Op& op) const {
  const auto found = Find(op);
  if (!found.ok()) return false;
  const Writer* writer = *found;
  if (writer == nullptr) return op.sequence == 0;
  return writer->next == op.sequence + 1 &&
         writer->refusals.lower_bound(op.watermark) == writer->refusals.end();
}

void Writers::Record(const Op& write, const Status& result) {
  Writer& writer = writers_[write.writer];
  if (writer.generation != write.generation) writer = {.generation = write.generation};
  writer.next = write.sequence + 1;
  writer.watermark = std::max(writer.watermark, write.watermark);
  writer.refusals.erase(writer.refusals.begin(), writer.refusals.lower_bound(writer.watermark));
  if (!result.ok()) writer.refusals.emplace(write.sequence, result);
}

void Writers::Save(fb::PartitionImageT& image) const {
  for (const auto& [id, writer] : writers_) {
    fb::WriterImageT& saved = wire::Append(image.writers);
    saved.writer = id;
    saved.generation = writer.generation;
    saved.next = writer.next;
    saved.watermark = writer.watermark;
    for (const auto& [sequence, error] : writer.refusals) {
      wire::Append(saved.refusals, {.sequence = sequence,
                                    .code = static_cast<uint8_t>(error.code()),
                                    .message = std::string(error.message())});
    }
  }
}

void Writers::Load(const fb::PartitionImageT& image) {
  for (const auto& saved : image.writers) {
    Writer& writer = writers_[saved->writer] = {saved->generation, saved->next, saved->watermark};
    for (const auto& refusal : saved->refusals)
      writer.refusals[refusal->sequence] = wire::UnpackStatus(refusal->code, refusal->message);
  }
}

}  // namespace gradwire::ps
