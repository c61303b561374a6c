#include "tables/open_table.h"

#include "base/limits.h"
#include "node/runtime.h"

namespace gradwire::internal {
namespace {

bool Sends(const ps::ops::Kind& kind) { return !ps::OnlyKeys(kind); }
bool Receives(const ps::ops::Kind& kind) { return ps::Is<ps::ops::Pull, ps::ops::PushPull>(kind); }

}  // namespace

OpenTable::OpenTable(Node& node, store::Spec opened)
    : training(Runtime::Of(node).training()), spec(std::move(opened)) {}

Status OpenTable::CheckShape(const ps::ops::Kind& kind, size_t keys, size_t sent,
                             size_t out) const {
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

ps::TableCall OpenTable::SparseCall(const ps::Sharding& sharding, const ps::ops::Kind& kind,
                                    ps::CallKeys keys, std::span<const float> values,
                                    std::span<float> out) const {
  return ps::SparseCall(sharding, spec, kind, plans.For(sharding, keys),
                        Sends(kind) ? values : std::span<const float>(),
                        Receives(kind) ? out : std::span<float>(), keys.uses);
}

ps::TableCall OpenTable::DenseCall(const ps::Sharding& sharding, const ps::ops::Kind& kind,
                                   const Buffer& values, std::span<float> out) const {
  const Buffer sent = Sends(kind) ? values : Buffer();
  // A server keeps staged and replicated pushes after it has answered them, so one in this process
  // must get a copy.
  const bool lends = training.shares_process();
  ps::TableCall call = ps::DenseCall(sharding, spec, kind, lends ? Lend(sent.bytes()) : sent,
                                     Receives(kind) ? out : std::span<float>());
  if (lends) call.lender = sent;
  return call;
}

}  // namespace gradwire::internal
