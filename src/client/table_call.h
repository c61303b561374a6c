// A user's call on a table, cut into pieces for the partitions.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/key_plan.h"
#include "partition/op.h"
#include "store/shard.h"

namespace gradwire::ps {

struct Piece {
  uint32_t partition = 0;
  uint32_t keys = 0;
  uint64_t chunk = 0;
  // Its place in the call's payload. Pieces that follow each other there may share a request.
  size_t offset = 0;
  size_t bytes = 0;
  size_t reply_bytes = 0;  // Expected.
};

struct TableCall {
  // It takes effect with the worker's next step.
  bool staged() const { return synchronous && IsStageable(kind); }

  OpKind kind = OpKind::Pull;
  std::string table_name;  // Empty for a call on whole partitions.
  uint64_t table = 0;
  uint32_t drops = 0;
  uint64_t argument = 0;
  bool synchronous = false;  // Its table is.
  Status refusal;            // If this is an error, the call fails with it and nothing is sent.
  std::vector<Piece> pieces;
  // Neither is used once the call has completed. The sink of a pull or a push only copies from the
  // reply, which may be memory that the server can still change.
  std::function<Buffer(size_t offset, size_t bytes)> source;
  std::function<Status(size_t piece, const Buffer& reply)> sink;
  // By default a call fails after `table_timeout` in which no server said what it waits for.
  std::optional<Duration> timeout;
  uint64_t trace = 0;
};

// Where a client's calls go.
struct Sharding {
  uint32_t first() const { return group * partitions; }

  uint32_t partitions = 0;  // In one server group.
  uint32_t groups = 1;
  uint32_t group = 0;
  // 0 to partitions - 1, with those of one lane together.
  std::vector<uint32_t> order;
};

// The same payload for each partition of the client's server group.
TableCall PartitionsCall(const Sharding& sharding, OpKind kind, uint64_t argument = 0,
                         const Buffer& payload = {});
// The same for each partition of the job.
TableCall JobCall(const Sharding& sharding, OpKind kind, uint64_t argument = 0,
                  const Buffer& payload = {});
// One piece.
TableCall PartitionCall(uint32_t partition, OpKind kind, uint64_t argument, const Buffer& payload);
TableCall OnTable(const store::Spec& spec, TableCall call);
// Repeats the call's pieces for the other server groups.
TableCall ForEveryGroup(const Sharding& sharding, TableCall call);

// A pull, a push, both, a set or an erase. The sizes have been checked. Sums the gradients of a
// repeated key, and copies all but `out`.
TableCall SparseCall(const Sharding& sharding, const store::Spec& spec, OpKind kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const float> values,
                     std::span<float> out);

// The floats for a dense call. Without an owner they are borrowed.
struct DenseValues {
  std::span<const float> floats;
  Buffer owner;
  bool copy = true;  // A chunk at a time, as they are sent.
};
TableCall DenseCall(const Sharding& sharding, const store::Spec& spec, OpKind kind,
                    const DenseValues& values, std::span<float> out);

// Adds rows from a checkpoint, in a restore's `attempt`. `kind` is Load or LoadValues.
TableCall LoadCall(const Sharding& sharding, const store::Spec& spec, OpKind kind, uint64_t attempt,
                   const store::RowBatch& rows);

// `call` is answered with Clocks, which are merged into `highest`.
TableCall MergingClocks(TableCall call, std::shared_ptr<fb::ClocksT> highest);

}  // namespace gradwire::ps
