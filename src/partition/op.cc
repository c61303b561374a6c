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
  offset += Padded(bytes);
  return true;
}

template <typename T>
bool Usable(const flatbuffers::Vector<T>* vector) {
  return vector != nullptr && wire::Aligned(vector) && vector->size() <= kRequestParts;
}

Status MalformedEntry() { return {Code::kInvalidArgument, "a log entry is malformed"}; }

rpc::Message InOrder(rpc::Method method, const flatbuffers::FlatBufferBuilder& head,
                     Buffer payload) {
  return {.method = method,
          .head = rpc::Head(wire::Finished(head)),
          .payload = std::move(payload),
          .ordered = true};
}

Op OpOf(const ops::Kind& kind, const fb::OpHead& head, const fb::Part& part, Buffer payload,
        uint64_t trace) {
  // clang-format off
  return {kind, head.table_id(), head.step(), head.writer(), head.generation(),
          part.partition(), part.keys(), part.sequence(), part.watermark(), part.chunk(),
          std::move(payload), trace, head.drops()};
  // clang-format on
}

}  // namespace

Op Op::FromWire(const fb::OpHead& head, const fb::Part& part, Buffer payload, uint64_t trace) {
  return OpOf(KindOf(head), head, part, std::move(payload), trace);
}

fb::OpHead MakeHead(const ops::Kind& kind, uint64_t table, uint64_t step, int writer,
                    uint32_t generation, uint32_t drops) {
  const auto* unknown = std::get_if<ops::Unknown>(&kind);
  const fb::OpKind code = unknown ? unknown->code : fb::EnumValuesOpKind()[kind.index()];
  uint64_t argument = 0;
  WithField(kind, [&argument](auto field) { argument = static_cast<uint64_t>(field); });
  return {table, step, argument, writer, generation, drops, code};
}

rpc::Message PackRequest(std::span<const fb::OpRun> runs, std::span<const fb::Part> parts,
                         Buffer payload) {
  wire::PooledBuilder builder(runs.size_bytes() + parts.size_bytes());
  const auto packed_runs = builder.CreateVectorOfStructs(runs.data(), runs.size());
  builder.Finish(fb::CreateTableRequest(builder, packed_runs,
                                        builder.CreateVectorOfStructs(parts.data(), parts.size())));
  return InOrder(rpc::Method::Table, builder, std::move(payload));
}

rpc::Message PackRequest(const Op& only) {
  const fb::OpRun run(only.WireHead(), 1);
  const fb::Part part = only.WirePart();
  return PackRequest({&run, 1}, {&part, 1}, only.payload);
}

Result<Ops> UnpackRequest(const rpc::Message& request) {
  const auto malformed = [] {
    return Status(Code::kInvalidArgument, "a table request is malformed");
  };
  const auto* head = wire::Verify<fb::TableRequest>(request.head);
  if (head == nullptr || !Usable(head->runs()) || !Usable(head->parts())) return malformed();
  Ops ops;
  ops.reserve(head->parts()->size());
  uint64_t offset = 0;
  for (const fb::OpRun* run : *head->runs()) {
    if (run->parts() > head->parts()->size() - ops.size()) return malformed();
    const ops::Kind kind = KindOf(run->op());
    for (uint32_t left = run->parts(); left > 0; --left) {
      const fb::Part& part = *head->parts()->Get(ops.size());
      Buffer bytes;
      if (!TakePart(request.payload, part.bytes(), offset, bytes)) return malformed();
      ops.push_back(OpOf(kind, run->op(), part, std::move(bytes), request.trace));
    }
  }
  if (ops.size() != head->parts()->size()) return malformed();
  const auto of_reader = [](const Op& op) { return op.writer == kReader && IsForReaders(op.kind); };
  if (request.method == rpc::Method::Read && !std::ranges::all_of(ops, of_reader))
    return Status(Code::kInvalidArgument, "a reader can only read");
  return ops;
}

rpc::Message PackAppends(std::span<const fb::LogEntry> entries, Buffer payload) {
  wire::PooledBuilder builder(entries.size_bytes());
  builder.Finish(
      fb::CreateAppends(builder, builder.CreateVectorOfStructs(entries.data(), entries.size())));
  return InOrder(rpc::Method::Append, builder, std::move(payload));
}

Result<Appends> UnpackAppends(const rpc::Message& request) {
  const auto* head = wire::Verify<fb::Appends>(request.head);
  if (head == nullptr || !Usable(head->entries())) return MalformedEntry();
  return UnpackEntries(
      {reinterpret_cast<const fb::LogEntry*>(head->entries()->Data()), head->entries()->size()},
      request);
}

Result<Appends> UnpackEntries(std::span<const fb::LogEntry> entries, const rpc::Message& message) {
  Appends appends{entries};
  appends.ops.reserve(entries.size());
  uint64_t offset = 0;
  for (const fb::LogEntry& entry : entries) {
    Buffer bytes;
    if (!TakePart(message.payload, entry.part().bytes(), offset, bytes)) return MalformedEntry();
    appends.ops.push_back(Op::FromWire(entry.op(), entry.part(), std::move(bytes), message.trace));
    appends.ops.back().time = entry.time();
  }
  return appends;
}

rpc::Message PackReply(const PartResults& results) {
  PooledVector<fb::PartResult> heads;
  PooledVector<Buffer> payloads;
  heads.reserve(results.size());
  payloads.reserve(results.size());
  for (const Result<Buffer>& result : results) {
    payloads.push_back(result.ok() ? *result : Buffer::Copy(result.status().message()));
    heads.emplace_back(payloads.back().size(), static_cast<uint8_t>(result.status().code()));
  }
  wire::PooledBuilder builder(heads.size() * sizeof(fb::PartResult));
  builder.Finish(
      fb::CreateTableReply(builder, builder.CreateVectorOfStructs(heads.data(), heads.size())));
  return InOrder(rpc::Method::Message, builder, Concatenate(payloads));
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
