#include "client/request_writer.h"

#include <algorithm>

namespace gradwire::ps {

void RequestWriter::Add(const PieceRun& run, PendingCall& call) {
  const TableCall& request = call.request;
  if (runs_.empty()) trace_ = request.trace;
  ops::Kind kind = call.retracting() ? ops::Retract{} : request.kind;
  if (run.ahead) kind = ops::StepAhead{std::get<ops::Step>(request.kind).turns};
  runs_.emplace_back(MakeHead(kind, request.table, call.step, writer_, generation_, request.drops),
                     run.end - run.begin);
  for (size_t index = run.begin; index < run.end; ++index) {
    if (run.ahead) {
      const uint32_t partition = request.pieces[index].partition;
      const Sequences& sequences = sequences_[partition];
      parts_.emplace_back(sequences.next - 1, sequences.watermark, 0, 0, partition, 0);
    } else {
      AddPart(index, call);
    }
  }
  if (call.retracting()) return;
  const size_t from = request.pieces[run.begin].offset;
  const Piece& last = request.pieces[run.end - 1];
  payloads_.push_back(request.BytesAt(from, last.offset + last.bytes - from));
}

void RequestWriter::AddPart(size_t index, PendingCall& call) {
  const Piece& piece = call.request.pieces[index];
  Sequences& sequences = sequences_[piece.partition];
  auto& state = call.states[index];
  if (state.sent == 0)
    state = {IsWrite(call.request.kind) ? sequences.next++ : sequences.next - 1, ++pieces_sent_};
  uint64_t sequence = state.sequence;
  // A read need not wait for a write that was given up.
  if (sequence < sequences.watermark) sequence = std::min(sequence, sequences.acknowledged);
  // A retraction has no payload, and names the write that it takes back in place of a chunk.
  const Piece sent = call.retracting() ? Piece{.chunk = call.retracted[index]} : piece;
  parts_.emplace_back(sequence, sequences.watermark, sent.chunk, sent.bytes, piece.partition,
                      sent.keys);
}

rpc::Message RequestWriter::Finish() {
  rpc::Message message = PackRequest(runs_, parts_, Concatenate(payloads_));
  message.trace = trace_;
  if (writer_ == kReader) message.method = rpc::Method::Read;
  runs_.clear();
  parts_.clear();
  payloads_.clear();
  return message;
}

void RequestWriter::OnWriteEnded(uint32_t partition, uint64_t sequence, bool applied) {
  Sequences& own = sequences_[partition];
  if (applied) own.acknowledged = std::max(own.acknowledged, sequence);
  if (sequence != own.watermark) {
    own.ended_early.insert(sequence);
    return;
  }
  ++own.watermark;
  while (!own.ended_early.empty() && own.ended_early.erase(own.watermark) > 0) ++own.watermark;
}

}  // namespace gradwire::ps
