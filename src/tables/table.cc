#include "gradwire/table.h"

#include <map>

#include "base/hash.h"
#include "node/runtime.h"
#include "tables/open_table.h"

namespace gradwire {

namespace {

using internal::Borrowed;
using internal::Effect;
using internal::ListOf;
using internal::NumbersIn;
using internal::OpenTable;
namespace ops = ps::ops;
using Floats = std::span<const float>;

// `make(sharding, kind)` gives one call on the rows.
template <typename Make>
RequestId SubmitRows(const OpenTable& table, const ops::Kind& kind, const Status& shape,
                     CallOptions& options, const Make& make) {
  const bool absolute = ops::Is<ops::Set, ops::Erase>(kind);
  const Effect write = absolute ? Effect::kOverwrite : Effect::kWrite;
  const auto make_calls = [&](const ps::Sharding& sharding) -> Result<ps::TableCalls> {
    GW_RETURN_IF_ERROR(shape);
    if (ops::Is<ops::PushPull>(kind) && table.spec.synchronous()) {
      return ListOf(make(sharding, ops::Push{}), PartitionsCall(sharding, ops::Step{}),
                    make(sharding, ops::Pull{}));
    }
    return ListOf(absolute || ops::Is<ops::Edit>(kind)
                      ? ForEveryGroup(sharding, make(sharding, kind))
                      : make(sharding, kind));
  };
  const bool changes_values = !ops::Is<ops::Pull, ops::Keep>(kind);
  // A std::function would copy the closure to the heap, but not a reference to it.
  return table.training.Submit(changes_values ? write : Effect::kNone, std::move(options),
                               std::cref(make_calls));
}

RequestId SubmitSparse(const OpenTable& table, const ops::Kind& kind, store::Keys keys,
                       Floats values, std::span<float> out, CallOptions& options) {
  return SubmitRows(table, kind, table.CheckShape(kind, keys.size(), values.size(), out.size()),
                    options, [&](const ps::Sharding& sharding, const ops::Kind& part) {
                      return table.SparseCall(sharding, part, {keys}, values, out);
                    });
}

RequestId SubmitDense(const OpenTable& table, const ops::Kind& kind, const Buffer& values,
                      std::span<float> out, CallOptions& options) {
  return SubmitRows(table, kind, table.CheckShape(kind, 0, values.as<float>().size(), out.size()),
                    options, [&](const ps::Sharding& sharding, const ops::Kind& part) {
                      return table.DenseCall(sharding, part, values, out);
                    });
}

template <typename Start>
Status Blocking(const OpenTable& table, const Start& start) {
  return table.training.job().operations().Block(start).status();
}

Result<std::shared_ptr<OpenTable>> OpenWith(Node& node, const store::Spec& wanted) {
  GW_ASSIGN(auto spec, internal::Runtime::Of(node).catalog().Create(wanted));
  return std::make_shared<OpenTable>(node, std::move(spec));
}

RequestId SubmitTune(const OpenTable& table, const Result<std::vector<double>>& numbers,
                     CallOptions options) {
  return table.training.Submit(
      Effect::kWrite, std::move(options),
      [&](const ps::Sharding& sharding) -> Result<ps::TableCalls> {
        if (!numbers.ok()) return numbers.status().WithContext("table " + Quote(table.spec.name));
        const Buffer payload = Buffer::Copy(std::as_bytes(std::span(*numbers)));
        return ListOf(OnTable(table.spec, JobCall(sharding, ops::Tune{}, payload)));
      });
}

Result<store::OptimizerSettings> ReadSettings(const OpenTable& table) {
  const auto ask = [&](const ps::Sharding& sharding) {
    return OnTable(table.spec, ps::PartitionCall(sharding.first(), ops::Tuning{}));
  };
  GW_ASSIGN(const auto replies, table.training.Collect(Effect::kNone, ask));
  return store::OptimizerSettings(table.spec.options.optimizer)
      .With(replies.begin()->second.as<double>());
}

}  // namespace

uint64_t HashId(std::string_view bytes) { return HashBytes(bytes); }

const std::string& Table::name() const { return table().spec.name; }

Status Table::SetLearningRate(double lr) const {
  GW_RETURN_IF_ERROR(store::OptimizerSettings(table().spec.options.optimizer).With({&lr, 1}));
  return Blocking(table(), [&] { return SubmitTune(table(), std::vector{lr}, {}); });
}

Result<double> Table::LearningRate() const {
  GW_ASSIGN(const auto settings, ReadSettings(table()));
  return settings.learning_rate();
}

RequestId Table::TuneAsync(const Tuning& tuning, CallOptions options) const {
  const store::OptimizerSettings opened(table().spec.options.optimizer);
  return SubmitTune(table(), opened.NumbersFor(tuning), std::move(options));
}

Result<Tuning> Table::CurrentTuning() const {
  GW_ASSIGN(const auto settings, ReadSettings(table()));
  return settings.tuning();
}

Result<std::vector<TableUsage>> Table::Usage() const {
  internal::Training& training = table().training;
  std::map<NodeId, TableUsage> by_server;
  GW_RETURN_IF_ERROR(training.Run(Effect::kNone, [&](const ps::Sharding& sharding) {
    auto call = OnTable(table().spec, JobCall(sharding, ops::Usage{}));
    call.sink = [&, pieces = call.pieces](size_t piece, const Buffer& reply) -> Status {
      GW_ASSIGN(const auto held, NumbersIn<uint64_t>(reply, 2));
      const auto& placement = training.job().view().placements[pieces[piece].partition];
      const NodeId server{Role::kServer, placement.copies[0].server()};
      TableUsage& usage = by_server.try_emplace(server, TableUsage{server}).first->second;
      usage.rows += held[0];
      usage.bytes += held[1];
      return {};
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
  GW_ASSIGN(auto table, OpenWith(node, store::Spec::Sparse(name, options)));
  return SparseTable(std::move(table));
}

uint32_t SparseTable::dim() const { return table().spec.options.dim; }

Status SparseTable::Pull(Keys keys, std::span<float> out) const {
  return Blocking(table(), [&] { return PullAsync(keys, out); });
}
RequestId SparseTable::PullAsync(Keys keys, std::span<float> out, CallOptions options) const {
  return SubmitSparse(table(), ops::Pull{}, keys, {}, out, options);
}

Status SparseTable::Push(Keys keys, Floats gradients) const {
  return Blocking(table(), [&] { return PushAsync(keys, gradients); });
}
RequestId SparseTable::PushAsync(Keys keys, Floats gradients, CallOptions options) const {
  return SubmitSparse(table(), ops::Push{}, keys, gradients, {}, options);
}

Status SparseTable::PushPull(Keys keys, Floats gradients, std::span<float> out) const {
  return Blocking(table(), [&] { return PushPullAsync(keys, gradients, out); });
}
RequestId SparseTable::PushPullAsync(Keys keys, Floats gradients, std::span<float> out,
                                     CallOptions options) const {
  return SubmitSparse(table(), ops::PushPull{}, keys, gradients, out, options);
}

Status SparseTable::Set(Keys keys, Floats values) const {
  return Blocking(table(), [&] { return SetAsync(keys, values); });
}
RequestId SparseTable::SetAsync(Keys keys, Floats values, CallOptions options) const {
  return SubmitSparse(table(), ops::Set{}, keys, values, {}, options);
}

Status SparseTable::Erase(Keys keys) const {
  return Blocking(table(), [&] { return EraseAsync(keys); });
}
RequestId SparseTable::EraseAsync(Keys keys, CallOptions options) const {
  return SubmitSparse(table(), ops::Erase{}, keys, {}, {}, options);
}

Status SparseTable::Keep(Keys keys) const {
  return Blocking(table(), [&] { return KeepAsync(keys); });
}
RequestId SparseTable::KeepAsync(Keys keys, CallOptions options) const {
  return SubmitSparse(table(), ops::Keep{}, keys, {}, {}, options);
}

RequestId SparseTable::OfferAsync(Keys keys, Floats gradients, CallOptions options) const {
  return SubmitSparse(table(), ops::Offer{}, keys, gradients, {}, options);
}

Result<uint64_t> SparseTable::Checksum() const {
  const auto ask = [&](const ps::Sharding& sharding) {
    return OnTable(table().spec, PartitionsCall(sharding, ops::Checksum{}));
  };
  GW_ASSIGN(const auto replies, table().training.Collect(Effect::kNone, ask));
  uint64_t sum = 0;
  for (const auto& [partition, reply] : replies) {
    GW_ASSIGN(const auto share, NumbersIn<uint64_t>(reply, 1));
    sum += share.front();
  }
  return sum;
}

Status SparseTable::Scan(const std::function<void(Keys, Floats)>& visit) const {
  internal::Training& training = table().training;
  GW_ASSIGN(const auto sharding, training.CurrentSharding());
  const auto run = [&](const ps::TableCall& call) -> Result<Buffer> {
    GW_ASSIGN(auto replies, training.Collect(Effect::kNone, [&](const auto&) { return call; }));
    return std::move(replies.begin()->second);
  };
  return ps::ScanPartitions(table().spec, *sharding, run, visit);
}

Result<DenseTable> DenseTable::Open(Node& node, std::string_view name,
                                    const DenseOptions& options) {
  GW_ASSIGN(auto table, OpenWith(node, store::Spec::Dense(name, options)));
  return DenseTable(std::move(table));
}

Result<DenseTable> DenseTable::Find(Node& node, std::string_view name) {
  GW_ASSIGN(auto spec, internal::Runtime::Of(node).catalog().Find(name));
  if (!spec.dense()) return Fail(Code::kNotFound, "table ", Quote(name), " is sparse");
  return DenseTable(std::make_shared<OpenTable>(node, std::move(spec)));
}

uint64_t DenseTable::size() const { return table().spec.dense_size; }

Status DenseTable::Pull(std::span<float> out) const {
  return Blocking(table(), [&] { return PullAsync(out); });
}
RequestId DenseTable::PullAsync(std::span<float> out, CallOptions options) const {
  return SubmitDense(table(), ops::Pull{}, {}, out, options);
}

Status DenseTable::Push(Floats gradient) const {
  return Blocking(table(), [&] { return PushAsync(gradient); });
}
Status DenseTable::Push(const Buffer& gradient) const {
  return Blocking(table(), [&] { return PushAsync(gradient); });
}
RequestId DenseTable::PushAsync(Floats gradient, CallOptions options) const {
  return SubmitDense(table(), ops::Push{}, Borrowed(gradient), {}, options);
}
RequestId DenseTable::PushAsync(const Buffer& gradient, CallOptions options) const {
  return SubmitDense(table(), ops::Push{}, gradient, {}, options);
}

Status DenseTable::PushPull(Floats gradient, std::span<float> out) const {
  return Blocking(table(), [&] { return PushPullAsync(gradient, out); });
}
RequestId DenseTable::PushPullAsync(Floats gradient, std::span<float> out,
                                    CallOptions options) const {
  return SubmitDense(table(), ops::PushPull{}, Borrowed(gradient), out, options);
}
RequestId DenseTable::PushPullAsync(const Buffer& gradient, std::span<float> out,
                                    CallOptions options) const {
  return SubmitDense(table(), ops::PushPull{}, gradient, out, options);
}

Status DenseTable::Set(Floats values) const {
  return Blocking(table(), [&] { return SetAsync(values); });
}
RequestId DenseTable::SetAsync(Floats values, CallOptions options) const {
  return SubmitDense(table(), ops::Set{}, Borrowed(values), {}, options);
}

RequestId DenseTable::OfferAsync(Floats gradient, CallOptions options) const {
  return SubmitDense(table(), ops::Offer{}, Borrowed(gradient), {}, options);
}
RequestId DenseTable::EditAsync(Floats values, CallOptions options) const {
  return SubmitDense(table(), ops::Edit{}, Borrowed(values), {}, options);
}

}  // namespace gradwire
