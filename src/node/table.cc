#include "gradwire/table.h"

#include <bit>
#include <cmath>
#include <map>

#include "base/limits.h"
#include "node/table_calls.h"
#include "ps/rows_codec.h"

namespace gradwire {
namespace {

using internal::Effect;
using internal::ListOf;
using internal::OpenTable;
using ps::OpKind;
using Floats = std::span<const float>;

bool Sends(OpKind kind) { return kind != OpKind::Pull && kind != OpKind::Erase; }
bool Receives(OpKind kind) { return kind == OpKind::Pull || kind == OpKind::PushPull; }

Status CheckShape(const table::Spec& spec, OpKind kind, size_t keys, size_t sent, size_t out) {
  if (keys > limits::kKeysPerCall) {
    return Fail(Code::kInvalidArgument, "a call takes at most ", limits::kKeysPerCall, " keys");
  }
  const uint64_t wanted = spec.dense() ? spec.dense_size : keys * spec.options.dim;
  const bool sent_fits = !Sends(kind) || sent == wanted;
  if (sent_fits && (!Receives(kind) || out == wanted)) return {};
  return Fail(Code::kInvalidArgument, "table ", Quote(spec.name), " needs ", wanted, " floats",
              spec.dense() ? "" : StrCat(" for ", keys, " keys of dim ", spec.options.dim),
              ", but ", sent_fits ? "the output has room for " : "was given ",
              sent_fits ? out : sent);
}

// `make(sharding, kind)` gives one call on the rows.
template <typename Make>
RequestId SubmitRows(const OpenTable& table, OpKind kind, const Status& shape, CallOptions& options,
                     const Make& make) {
  const bool absolute = kind == OpKind::Set || kind == OpKind::Erase;
  const Effect write = absolute ? Effect::kOverwrite : Effect::kWrite;
  return SubmitCalls(
      table.runtime, kind == OpKind::Pull ? Effect::kNone : write, std::move(options),
      [&](const ps::Sharding& sharding) -> Result<std::vector<ps::TableCall>> {
        GW_RETURN_IF_ERROR(shape);
        if (kind == OpKind::PushPull && table.spec.synchronous()) {
          return ListOf(make(sharding, OpKind::Push), PartitionsCall(sharding, OpKind::Step),
                        make(sharding, OpKind::Pull));
        }
        return ListOf(absolute ? ForEveryGroup(sharding, make(sharding, kind))
                               : make(sharding, kind));
      });
}

RequestId SubmitSparse(const OpenTable& table, OpKind kind, table::Keys keys, Floats values,
                       std::span<float> out, CallOptions& options) {
  return SubmitRows(table, kind,
                    CheckShape(table.spec, kind, keys.size(), values.size(), out.size()), options,
                    [&](const ps::Sharding& sharding, OpKind part) {
                      return SparseCall(sharding, table.spec, part, table.plans.For(sharding, keys),
                                        Sends(part) ? values : Floats(),
                                        Receives(part) ? out : std::span<float>());
                    });
}

RequestId SubmitDense(const OpenTable& table, OpKind kind, const ps::DenseValues& values,
                      std::span<float> out, CallOptions& options) {
  return SubmitRows(table, kind, CheckShape(table.spec, kind, 0, values.floats.size(), out.size()),
                    options, [&](const ps::Sharding& sharding, OpKind part) {
                      return DenseCall(sharding, table.spec, part,
                                       Sends(part) ? values : ps::DenseValues(),
                                       Receives(part) ? out : std::span<float>());
                    });
}

// A server keeps staged and replicated pushes after it has answered them.
ps::DenseValues ValuesOf(const OpenTable& table, const Buffer& floats) {
  return {floats.as<float>(), floats, /*copy=*/table.runtime.shares_process};
}

template <typename Start>
Status Blocking(const OpenTable& table, const Start& start) {
  return table.runtime.operations->Block(start).status();
}

Result<std::shared_ptr<OpenTable>> OpenWith(Node& node, table::Spec spec) {
  internal::Runtime& runtime = internal::Runtime::Of(node);
  GW_RETURN_IF_ERROR(CreateTable(runtime, spec));
  return std::make_shared<OpenTable>(runtime, std::move(spec));
}

}  // namespace

const std::string& Table::name() const { return table().spec.name; }

Status Table::SetLearningRate(double lr) const {
  if (!std::isfinite(lr) || lr < 0) {
    return Fail(Code::kInvalidArgument, "a learning rate must be finite and not negative, not ",
                lr);
  }
  return RunCall(table().runtime, Effect::kWrite, [&](const ps::Sharding& sharding) {
    const auto bits = std::bit_cast<uint64_t>(lr);
    return OnTable(table().spec, JobCall(sharding, OpKind::SetLearningRate, bits));
  });
}

Result<double> Table::LearningRate() const {
  double rate = 0;
  GW_RETURN_IF_ERROR(RunCall(table().runtime, Effect::kNone, [&](const ps::Sharding& sharding) {
    auto call =
        OnTable(table().spec, ps::PartitionCall(sharding.first(), OpKind::LearningRate, 0, {}));
    call.sink = [&rate](size_t /*piece*/, const Buffer& reply) {
      if (reply.size() != sizeof rate) return Status(Code::kInternal, "a reply has the wrong size");
      rate = reply.as<double>()[0];
      return Status();
    };
    return call;
  }));
  return rate;
}

Result<std::vector<TableUsage>> Table::Usage() const {
  internal::Runtime& runtime = table().runtime;
  std::map<NodeId, TableUsage> by_server;
  GW_RETURN_IF_ERROR(RunCall(runtime, Effect::kNone, [&](const ps::Sharding& sharding) {
    auto call = OnTable(table().spec, JobCall(sharding, OpKind::Usage));
    call.sink = [&, pieces = call.pieces](size_t piece, const Buffer& reply) {
      if (reply.size() != 2 * sizeof(uint64_t))
        return Status(Code::kInternal, "a reply has the wrong size");
      const auto& placement = runtime.outlook().view.placements[pieces[piece].partition];
      const NodeId server{Role::kServer, placement.copies[0].server()};
      TableUsage& usage = by_server.try_emplace(server, TableUsage{server}).first->second;
      usage.rows += reply.as<uint64_t>()[0];
      usage.bytes += reply.as<uint64_t>()[1];
      return Status();
    };
    return call;
  }));
  std::vector<TableUsage> usage;
  usage.reserve(by_server.size());
  for (const auto& [server, own] : by_server) usage.push_back(own);
  return usage;
}

Result<SparseTable> SparseTable::Open(Node& node, std::string_view name,
                                      const SparseOptions& options) {
  auto table = OpenWith(node, table::Spec::Sparse(name, options));
  GW_RETURN_IF_ERROR(table);
  return SparseTable(std::move(*table));
}

uint32_t SparseTable::dim() const { return table().spec.options.dim; }

Status SparseTable::Pull(Keys keys, std::span<float> out) const {
  return Blocking(table(), [&] { return PullAsync(keys, out); });
}
RequestId SparseTable::PullAsync(Keys keys, std::span<float> out, CallOptions options) const {
  return SubmitSparse(table(), OpKind::Pull, keys, {}, out, options);
}

Status SparseTable::Push(Keys keys, Floats gradients) const {
  return Blocking(table(), [&] { return PushAsync(keys, gradients); });
}
RequestId SparseTable::PushAsync(Keys keys, Floats gradients, CallOptions options) const {
  return SubmitSparse(table(), OpKind::Push, keys, gradients, {}, options);
}

Status SparseTable::PushPull(Keys keys, Floats gradients, std::span<float> out) const {
  return Blocking(table(), [&] { return PushPullAsync(keys, gradients, out); });
}
RequestId SparseTable::PushPullAsync(Keys keys, Floats gradients, std::span<float> out,
                                     CallOptions options) const {
  return SubmitSparse(table(), OpKind::PushPull, keys, gradients, out, options);
}

Status SparseTable::Set(Keys keys, Floats values) const {
  return Blocking(table(), [&] { return SetAsync(keys, values); });
}
RequestId SparseTable::SetAsync(Keys keys, Floats values, CallOptions options) const {
  return SubmitSparse(table(), OpKind::Set, keys, values, {}, options);
}

Status SparseTable::Erase(Keys keys) const {
  return Blocking(table(), [&] { return EraseAsync(keys); });
}
RequestId SparseTable::EraseAsync(Keys keys, CallOptions options) const {
  return SubmitSparse(table(), OpKind::Erase, keys, {}, {}, options);
}

Status SparseTable::Scan(const std::function<void(Keys, Floats)>& visit) const {
  for (uint32_t partition = 0, partitions = 1; partition < partitions; ++partition) {
    for (std::optional<uint64_t> cursor = 0; cursor;) {
      Buffer packed;
      GW_RETURN_IF_ERROR(RunCall(table().runtime, Effect::kNone, [&](const ps::Sharding& sharding) {
        partitions = sharding.partitions;
        auto call = OnTable(table().spec, ps::PartitionCall(sharding.first() + partition,
                                                            OpKind::Scan, *cursor, {}));
        call.sink = [&packed](size_t /*piece*/, const Buffer& reply) {
          packed = reply;
          return Status();
        };
        return call;
      }));
      const auto pages = ps::UnpackRows(packed.text());
      if (!pages.ok() || pages->size() != 1 ||
          pages->front().rows.values.size() != pages->front().rows.keys.size() * dim()) {
        return {Code::kInternal, "a page of a scan is malformed"};
      }
      const ps::TableRows& page = pages->front();
      if (!page.rows.keys.empty()) visit(page.rows.keys, page.rows.values);
      cursor = page.cursor;
    }
  }
  return {};
}

Result<DenseTable> DenseTable::Open(Node& node, std::string_view name,
                                    const DenseOptions& options) {
  auto table = OpenWith(node, table::Spec::Dense(name, options));
  GW_RETURN_IF_ERROR(table);
  return DenseTable(std::move(*table));
}

uint64_t DenseTable::size() const { return table().spec.dense_size; }

Status DenseTable::Pull(std::span<float> out) const {
  return Blocking(table(), [&] { return PullAsync(out); });
}
RequestId DenseTable::PullAsync(std::span<float> out, CallOptions options) const {
  return SubmitDense(table(), OpKind::Pull, {}, out, options);
}

Status DenseTable::Push(Floats gradient) const {
  return Blocking(table(), [&] { return PushAsync(gradient); });
}
Status DenseTable::Push(const Buffer& gradient) const {
  return Blocking(table(), [&] { return PushAsync(gradient); });
}
RequestId DenseTable::PushAsync(Floats gradient, CallOptions options) const {
  return SubmitDense(table(), OpKind::Push, {gradient}, {}, options);
}
RequestId DenseTable::PushAsync(const Buffer& gradient, CallOptions options) const {
  return SubmitDense(table(), OpKind::Push, ValuesOf(table(), gradient), {}, options);
}

Status DenseTable::PushPull(Floats gradient, std::span<float> out) const {
  return Blocking(table(), [&] { return PushPullAsync(gradient, out); });
}
RequestId DenseTable::PushPullAsync(Floats gradient, std::span<float> out,
                                    CallOptions options) const {
  return SubmitDense(table(), OpKind::PushPull, {gradient}, out, options);
}
RequestId DenseTable::PushPullAsync(const Buffer& gradient, std::span<float> out,
                                    CallOptions options) const {
  return SubmitDense(table(), OpKind::PushPull, ValuesOf(table(), gradient), out, options);
}

Status DenseTable::Set(Floats values) const {
  return Blocking(table(), [&] { return SetAsync(values); });
}
RequestId DenseTable::SetAsync(Floats values, CallOptions options) const {
  return SubmitDense(table(), OpKind::Set, {values}, {}, options);
}

}  // namespace gradwire
