#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "client/key_plan.h"
#include "client/sharding.h"
#include "partition/op.h"

namespace gradwire::ps {

// Copies a sparse write's keys and rows into its payload, a request's worth at a time, so that the
// first request is on its way while the caller's thread packs the next. Only that thread uses this.
class RowPacker {
 public:
  static constexpr size_t kMostGrowth = 5;

  // Sums the gradients of a repeated key. `spec` and `values` must last until all is packed.
  RowPacker(const store::Spec& spec, const ops::Kind& kind, std::shared_ptr<const KeyPlan> plan,
            std::span<const Piece> pieces, std::span<const float> values,
            std::span<const uint32_t> uses);

  // Checks every row before any is sent, so that a write is refused whole.
  Status Check() const;
  const Buffer& payload() const { return payload_; }
  bool done() const { return next_ == pieces_.size(); }
  // Packs the pieces for one more request: about `first_bytes` at first, and at most kMostGrowth
  // times that later. Returns how many bytes of the payload are ready.
  size_t Pack(size_t first_bytes);
  void PackAll() { Pack(payload_.size()); }

 private:
  void SumRepeats();
  void CountUses(std::span<const uint32_t> given);
  Status CheckValues() const;
  void PackPiece(const Piece& piece);

  const store::Spec& spec_;
  const size_t dim_;
  const bool sets_;  // The rows are values, of which the last for a key counts.
  const WireType type_;
  const std::shared_ptr<const KeyPlan> plan_;
  const PooledVector<Piece> pieces_;
  const std::span<const float> values_;
  PooledVector<const float*> rows_;  // Each slot's floats, in values_ or in sums_.
  PooledVector<float> sums_;
  PooledVector<uint32_t> uses_;  // One for each slot, if they are sent.
  Buffer payload_;
  Buffer wide_;  // Holds one piece's rows on their way to a 16-bit type.
  size_t next_ = 0;
};

}  // namespace gradwire::ps
