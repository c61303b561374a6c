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
  // The piece's place in the call's payload. Pieces that are adjacent there may share a request.
  size_t offset = 0;
  size_t bytes = 0;
  size_t reply_bytes = 0;  // The expected size of the reply.
};

struct TableCall {
  // Whether the call takes effect only with the worker's next step.
  bool staged() const { return synchronous && IsStageable(kind); }
  bool pulls_or_pushes() const { return ops::Is<ops::Pull, ops::Push, ops::PushPull>(kind); }

  ops::Kind kind;
  std::string table_name;  // This is empty for a call on whole partitions.
  uint64_t table = 0;
  uint32_t drops = 0;
  bool synchronous = false;  // The table is synchronous.
  Status refusal;            // If this is an error, the call fails with it and nothing is sent.
  std::vector<Piece> pieces;
  // `source` gives the payload and `sink` takes the replies, until the call completes. The sink of
  // a pull or a push must only copy from the reply, which the server may still be able to change.
  std::function<Buffer(size_t offset, size_t bytes)> source;
  std::function<Status(size_t piece, const Buffer& reply)> sink;
  // By default a call fails after `table_timeout` in which no server said what it waits for.
  std::optional<Duration> timeout;
  uint64_t trace = 0;
};

// The partitions that a client's calls go to.
struct Sharding {
  uint32_t first() const { return group * partitions; }

  uint32_t partitions = 0;  // The number of partitions in one server group.
  uint32_t groups = 1;
  uint32_t group = 0;
  std::vector<uint32_t> order;  // It holds 0 to partitions - 1, with those of one lane together.
};

// These send one payload to each partition of the client's server group, to each partition of the
// job, and to a single partition.
TableCall PartitionsCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload = {});
TableCall JobCall(const Sharding& sharding, ops::Kind kind, const Buffer& payload = {});
TableCall PartitionCall(uint32_t partition, ops::Kind kind, const Buffer& payload = {});
TableCall OnTable(const store::Spec& spec, TableCall call);
// Repeats the call's pieces for the other server groups.
TableCall ForEveryGroup(const Sharding& sharding, TableCall call);

// Builds a call on rows, whose sizes the caller has checked. It copies `values`, and sums the
// gradients of a repeated key. `out` must stay valid until the call completes.
TableCall SparseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                     std::shared_ptr<const KeyPlan> plan, std::span<const float> values,
                     std::span<float> out);

// The floats for a dense call. Without an owner they are borrowed.
struct DenseValues {
  std::span<const float> floats;
  Buffer owner;
  bool copy = true;  // Each chunk is copied as it is sent. Otherwise slices of `owner` are sent.
};
TableCall DenseCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                    const DenseValues& values, std::span<float> out);

// Adds rows from a checkpoint to every server group. `kind` is Load or LoadValues.
TableCall LoadCall(const Sharding& sharding, const store::Spec& spec, ops::Kind kind,
                   const store::RowBatch& rows);

// Gives `call` a sink that merges each reply, an fb::Clocks, into `highest`.
TableCall MergingClocks(TableCall call, std::shared_ptr<fb::ClocksT> highest);

}  // namespace gradwire::ps
