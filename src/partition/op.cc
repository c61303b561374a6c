#include "partition/op.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// Takes the next part's bytes, or fails.
bool TakePart(const Buffer& payload, uint64_t bytes, uint64_t& offset, Buffer& part) {
  if (bytes == 0) return true;
  if (offset > payload.size() || bytes > payload.size() - offset) return false;
  part = payload.Slice(offset, bytes);
  offset += wire::Padded(bytes);
  return true;
}

}  // namespace

Op Op::FromWire(const fb::OpHead& head, const fb::Part& part, Buffer payload, uint64_t trace) {
  return {head.kind(),       head.table_id(),    head.step(), head.argument(), head.writer(),
          head.generation(), part.partition(),   part.keys(), part.sequence(), part.watermark(),
          part.chunk(),      std::move(payload), trace,       head.drops()};
}

rpc::Message PackRequest(const fb::OpHead& head, std::span<const fb::Part> parts, Buffer payload) {
  flatbuffers::FlatBufferBuilder builder(128 + parts.size_bytes());
  builder.Finish(fb::CreateTableRequest(builder, &head,
                                        builder.CreateVectorOfStructs(parts.data(), parts.size())));
  return {.method = rpc::Method::Table,
          .head = std::string(wire::Finished(builder)),
          .payload = std::move(payload),
          .ordered = true};
}

Result<std::vector<Op>> UnpackRequest(const rpc::Message& request) {
  const auto malformed = [] {
    return Status(Code::kInvalidArgument, "a table request is malformed");
  };
  const auto* head = wire::Verify<fb::TableRequest>(request.head);
  if (head == nullptr || head->op() == nullptr || head->parts() == nullptr ||
      !wire::Aligned(head->parts()) || head->parts()->size() > kRequestParts) {
    return malformed();
  }
  std::vector<Op> ops;
  ops.reserve(head->parts()->size());
  uint64_t offset = 0;
  for (const fb::Part* part : *head->parts()) {
    Buffer bytes;
    if (!TakePart(request.payload, part->bytes(), offset, bytes)) return malformed();
    ops.push_back(Op::FromWire(*head->op(), *part, std::move(bytes), request.trace));
  }
  return ops;
}

rpc::Message PackReply(const PartResults& results) {
  const auto bytes_of = [](const Result<Buffer>& result) {
    return result.ok() ? result->text() : result.status().message();
  };
  std::vector<fb::PartResult> heads;
  heads.reserve(results.size());
  uint64_t total = 0;
  for (const Result<Buffer>& result : results) {
    heads.emplace_back(bytes_of(result).size(), static_cast<uint8_t>(result.status().code()));
    total += wire::Padded(heads.back().bytes());
  }
  flatbuffers::FlatBufferBuilder builder(64 + heads.size() * sizeof(fb::PartResult));
  builder.Finish(fb::CreateTableReplyDirect(builder, &heads));
  rpc::Message reply{.head = std::string(wire::Finished(builder)), .ordered = true};
  if (results.size() == 1 && results[0].ok()) {
    reply.payload = *results[0];
    return reply;
  }
  reply.payload = Buffer::Allocate(total);
  char* out = reply.payload.as<char>().data();
  for (const Result<Buffer>& result : results) {
    const std::string_view bytes = bytes_of(result);
    out = std::fill_n(std::ranges::copy(bytes, out).out, wire::Padded(bytes.size()) - bytes.size(),
                      0);
  }
  return reply;
}

Result<PartResults> UnpackReply(const rpc::Message& reply, size_t parts) {
  const auto malformed = [] { return Status(Code::kInternal, "a table reply is malformed"); };
  const auto* head = wire::Verify<fb::TableReply>(reply.head);
  if (head == nullptr || head->results() == nullptr || !wire::Aligned(head->results()) ||
      head->results()->size() != parts) {
    return malformed();
  }
  PartResults results;
  results.reserve(parts);
  uint64_t offset = 0;
  for (const fb::PartResult* result : *head->results()) {
    Buffer bytes;
    if (!TakePart(reply.payload, result->bytes(), offset, bytes)) return malformed();
    if (result->code() == 0) {
      results.emplace_back(std::move(bytes));
    } else {
      results.emplace_back(wire::UnpackStatus(result->code(), bytes.text()));
    }
  }
  return results;
}

}  // namespace gradwire::ps
