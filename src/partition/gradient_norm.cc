#include "partition/gradient_norm.h"

#include <map>

#include "store/gradient_sum.h"

namespace gradwire::ps {
namespace {

// What lies after the Measure before the `round`th, up to and with that one. Empty if there is
// none.
StagedOps RoundOf(StagedOps ops, size_t round) {
  for (size_t begin = 0, i = 0; i < ops.size(); ++i) {
    if (ops[i].kind != OpKind::Measure) continue;
    if (--round == 0) return ops.subspan(begin, i + 1 - begin);
    begin = i + 1;
  }
  return {};
}

}  // namespace

Result<NormRequest> NormRequestIn(const Op& measure) {
  NormRequest request{.order = 0};
  if (measure.payload.size() == sizeof request) request = measure.payload.as<NormRequest>().front();
  if (request.order > 0) return request;
  return Status(Code::kInvalidArgument, "the order of a norm must be above 0");
}

size_t CountMeasures(StagedOps ops) { return std::ranges::count(ops, OpKind::Measure, &Op::kind); }

double NormShare(const Shards& shards, std::span<const StagedOps> workers, size_t round,
                 double order, int contributors) {
  NormSum norm(order);
  std::map<uint64_t, store::GradientSum> sums;
  const auto add = [&](const Op& op) {
    const auto shard = shards.Find(op.table);
    const auto rows = shard.ok() ? shards.Decode(op, (*shard)->spec()) : shard.status();
    if (rows.ok())
      sums.try_emplace(op.table, (*shard)->spec()).first->second.Add(rows->keys, rows->values);
  };
  for (const StagedOps all : workers) {
    const StagedOps offers = RoundOf(all, round);
    const OpKind counted = offers.empty() ? OpKind::Push : OpKind::Offer;
    for (const Op& op : offers.empty() ? all : offers) {
      if (op.kind == counted) add(op);
    }
    // Every partition has the worker's extra element, and the one in the argument counts it.
    if (offers.empty() || offers.back().partition != offers.back().argument) continue;
    if (const auto request = NormRequestIn(offers.back()); request.ok())
      norm.AddElement(request->extra);
  }
  for (auto& [id, sum] : sums) {
    if ((*shards.Find(id))->spec().averages()) sum.Divide(static_cast<float>(contributors));
    for (const float element : sum.sums()) norm.AddElement(element);
  }
  return norm.share();
}

}  // namespace gradwire::ps
