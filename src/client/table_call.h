// A user's call on a table, cut into pieces for the partitions.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "client/pull_output.h"
#include "client/row_packer.h"
#include "partition/op.h"
#include "store/shard.h"

namespace gradwire::ps {

struct TableCall {
  // Whether the call takes effect only with the worker's next step.
  bool staged() const { return synchronous && WaitsForStepEnd(kind); }
  bool pulls_or_pushes() const { return ops::Is<ops::Pull, ops::Push, ops::PushPull>(kind); }
  // Whether a server answers the call without waiting for other workers.
  bool prompt() const {
    if (ops::Is<ops::Pull, ops::PushPull>(kind)) return !synchronous && !bounded;
    return ops::Is<ops::Push, ops::Edit, ops::Offer, ops::Tune, ops::SetState, ops::Step>(kind);
  }
  // Returns the bytes to send for the pieces that lie at [offset, offset + bytes).
  Buffer BytesAt(size_t offset, size_t bytes) const;

  ops::Kind kind;
  PooledString table_name;  // This is empty for a call on whole partitions.
  uint64_t table = 0;
  uint32_t drops = 0;
  bool synchronous = false;  // The table is synchronous.
  bool bounded = false;      // The table has bounded staleness.
  Status refusal;            // If this is an error, the call fails with it and nothing is sent.
  PooledVector<Piece> pieces;
  // This may be lent until the call completes. With a 16-bit `narrowed_to` it holds floats, which
  // are converted as they are sent.
  Buffer payload;
  Buffer lender;  // This keeps the memory of a lent payload alive, if the caller need not.
  WireType narrowed_to = WireType::kFloat32;
  // If this is set, the payload is not ready. Whoever submits the call packs it afterwards, and
  // tells Client::OnPacked.
  std::shared_ptr<RowPacker> packer;
  // How many calls of the same batch are submitted right after this one, to share its requests.
  size_t later_in_batch = 0;
  PullOutput output;
  // This takes the replies of a call that has no output, until the call completes.
  std::function<Status(size_t piece, const Buffer& reply)> sink;
  // By default a call fails after `table_timeout` in which no server said what it waits for.
  std::optional<Duration> timeout;
  uint64_t trace = 0;
};
using TableCalls = PooledVector<TableCall>;

// These send one payload to each partition of the client's server group, to each partition of the
// job, and to a single partition.
TableCall PartitionsCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload = {});
TableCall JobCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload = {});
TableCall PartitionCall(uint32_t partition, ops::Kind kind, const Buffer& payload = {});
TableCall OnTable(const store::Spec& spec, TableCall call);
// Repeats the call's pieces for the other server groups.
TableCall ForEveryGroup(const Sharding& sharding, TableCall call);

// Builds a call on rows, whose sizes the caller has checked. `spec` and `values` must last until
// the call is packed, and `out` must stay valid until the call completes.
TableCall SparseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const float> values,
                     std::span<float> out, std::span<const uint32_t> uses = {});

// `values` may be lent.
TableCall DenseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                    const Buffer& values, std::span<float> out);

// Makes pulls and pushes one batch. If there are several, their rows are packed now.
void JoinAsBatch(TableCalls& calls);

// Adds rows from a checkpoint to every server group. `kind` is Load or LoadValues.
TableCall LoadCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                   const store::RowBatch& rows);

// Visits the rows of a sparse table in the client's server group, a page at a time. `run` makes a
// call of one piece, and blocks until it has the reply.
Status ScanPartitions(const store::Spec& spec, const Sharding& sharding,
                      const std::function<Result<Buffer>(const TableCall&)>& run,
                      const std::function<void(store::Keys, std::span<const float>)>& visit);

// Gives `call` a sink that merges each reply, an fb::Clocks, into `highest`.
TableCall MergingClocks(TableCall call, std::shared_ptr<fb::ClocksT> highest);

}  // namespace gradwire::ps
