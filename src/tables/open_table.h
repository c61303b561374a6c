#pragma once

#include <span>

#include "gradwire/table.h"
#include "training/training.h"

namespace gradwire::internal {

// The state that all copies of one handle share, and the calls on its rows.
struct OpenTable {
  OpenTable(Node& node, store::Spec opened);
  static const OpenTable& Of(const Table& table) { return table.table(); }

  // Checks that a call has as many floats to send, and as much room for its output, as it needs.
  Status CheckShape(const ps::ops::Kind& kind, size_t keys, size_t sent, size_t out) const;
  // These two take what has passed CheckShape, and use only the spans that `kind` needs.
  ps::TableCall SparseCall(const ps::Sharding& sharding, const ps::ops::Kind& kind,
                           ps::CallKeys keys, std::span<const float> values,
                           std::span<float> out) const;
  ps::TableCall DenseCall(const ps::Sharding& sharding, const ps::ops::Kind& kind,
                          const Buffer& values, std::span<float> out) const;

  Training& training;
  const store::Spec spec;
  mutable ps::RecentPlans plans;
};

inline Buffer Borrowed(std::span<const float> floats) { return Lend(std::as_bytes(floats)); }

}  // namespace gradwire::internal
