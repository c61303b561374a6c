#include "partition/op.h"

#include <algorithm>
#include <array>

#include "wire/codec.h"

namespace gradwire::ps {
namespace {

// One value of each kind, by its index in the variant. Only the last, Unknown, has no fb::OpKind.
constexpr auto kAllKinds = []<typename... Kinds>(std::variant<Kinds...>) {
  return std::array{ops::Kind(Kinds{})...};
}(ops::Kind());
static_assert(sizeof(fb::EnumValuesOpKind()) == kAllKinds.size() - 1);

// Calls `use` with the kind's one field, if it has a field.
void WithField(auto& kind, const auto& use) {
  const auto visit = [&use]<typename T>(T& alternative) {
    if constexpr (!std::is_empty_v<T>) {
      auto& [field] = alternative;
      use(field);
    }
  };
  std::visit(visit, kind);
}

ops::Kind KindOf(const fb::OpHead& head) {
  const auto& codes = fb::EnumValuesOpKind();
  ops::Kind kind = kAllKinds[std::ranges::find(codes, head.kind()) - codes];
  if (Is<ops::Unknown>(kind)) return ops::Unknown{head.kind()};
  WithField(kind, [&head]<typename T>(T& field) { field = static_cast<T>(head.argument()); });
  return kind;
}

// Takes the next part's bytes, or returns false if the payload is too short.
bool TakePart(const Buffer& payload, uint64_t bytes, uint64_t& offset, Buffer& part) {
  if (bytes == 0) return true;
  if (offset > payload.size() || bytes > payload.size() - offset) return false;
  part = payload.Slice(offset, bytes);
  offset += wire::Padded(bytes);
  return true;
}

}  // namespace

Op Op::FromWire(const fb::OpHead& head, const fb::Part& part, Buffer payload, uint64_t trace) {
  // clang-format off
  return {KindOf(head), head.table_id(), head.step(), head.writer(), head.generation(),
          part.partition(), part.keys(), part.sequence(), part.watermark(), part.chunk(),
          std::move(payload), trace, head.drops()};
  // clang-format on
}

fb::OpHead MakeHead(const ops::Kind& kind, uint64_t table, uint64_t step, int writer,
                    uint32_t generation, uint32_t drops) {
  const auto* unknown = std::get_if<ops::Unknown>(&kind);
  const fb::OpKind code = unknown ? unknown->code : fb::EnumValuesOpKind()[kind.index()];
  uint64_t argument = 0;
  WithField(kind, [&argument](auto field) { argument = static_cast<uint64_t>(field); });
  return {table, step, argument, writer, generation, drops, code};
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
