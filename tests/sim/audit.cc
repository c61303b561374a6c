#include "sim/audit.h"

#include <algorithm>
#include <ranges>

#include "checkpoint/series.h"
#include "support/read_shard.h"
#include "wire/codec.h"

namespace gradwire::sim {
namespace {

std::vector<store::RowBatch> RowsOf(store::Shard& shard) {
  std::vector<store::RowBatch> batches;
  const auto snapshot = shard.TakeSnapshot();
  for (uint64_t cursor = 0; auto batch = snapshot->Read(cursor, store::Column::kValues);)
    batches.push_back(std::move(*batch));
  return batches;
}

std::string DescribeRows(const store::Snapshot& snapshot) {
  std::map<uint64_t, std::string> rows;
  for (uint64_t cursor = 0; const auto batch = snapshot.Next(cursor);) {
    for (size_t i = 0; i < batch->keys.size(); ++i) {
      ps::TableRows row;
      row.rows.AppendRow(*batch, i);
      rows[batch->keys[i]] = ps::PackRows(row).text();
    }
  }
  return Join(rows | std::views::values, SIZE_MAX);
}

// Describes all of a replica, in a form that does not depend on how its rows are laid out.
std::string Describe(ps::Replica& replica) {
  const ps::PartitionSnapshot snapshot = replica.state->TakeSnapshot();
  // Each copy erases expired rows at its own pace.
  const auto image = wire::Unpack<fb::PartitionImageT>(snapshot.image.text()).value();
  for (const auto& table : image.tables) table->evictions = 0;
  std::string text(wire::Pack(image).text());
  for (const ps::Op& op : snapshot.staged) text += op.payload.text();
  for (const auto& [id, shard] : replica.state->shards().all()) {
    text += DescribeRows(*shard->TakeSnapshot());
    // Each copy of such a table erases at its own pace, and forgets changes as its own memory
    // fills.
    if (shard->spec().expires() || shard->spec().options.max_bytes > 0) continue;
    for (store::Changes& changes : shard->Periods()) {
      std::ranges::sort(changes.erased);
      text += StrCat(" since ", changes.since, " erased ", Join(changes.erased, SIZE_MAX),
                     " wrote ", DescribeRows(*changes.written));
    }
  }
  return text;
}

void AuditCap(const ps::Partition& partition, int partitions) {
  for (const auto& [id, shard] : partition.shards().all()) {
    const uint64_t cap = shard->spec().options.max_bytes;
    shard->Tidy();  // As a request for its usage does.
    // A restore loads all rows, even past the cap.
    const bool restored = partition.shards().Describe(id)[0]->restored != fb::Origin::Opened;
    Require(cap == 0 || restored || shard->bytes() <= cap / partitions, "table ",
            shard->spec().name, " takes ", shard->bytes(), " bytes in one partition");
  }
}

}  // namespace

bool Settled(const Job& job) {
  const cluster::View& view = job.view();
  if (view.State() != ClusterState::kReady) return false;
  return std::ranges::all_of(view.placements, [&](const fb::PlacementT& placement) {
    const ps::Replica* primary = job.Find(placement.copies[0], placement.partition);
    return std::ranges::all_of(placement.copies, [&](const fb::Copy& copy) {
      const ps::Replica* replica = job.Find(copy, placement.partition);
      return primary != nullptr && replica != nullptr &&
             replica->log.last() == primary->log.last() &&
             replica->state->step_clock().Behind({}, UINT64_MAX).empty() &&
             replica->state->step_clock().held_for() == 0;
    });
  });
}

void AuditCopies(const Job& job) {
  const cluster::View& view = job.view();
  for (const fb::PlacementT& placement : view.placements) {
    const std::string primary = Describe(*job.Find(placement.copies[0], placement.partition));
    for (const fb::Copy& copy : placement.copies) {
      AuditCap(*job.Find(copy, placement.partition)->state, view.layout.partitions);
      Require(Describe(*job.Find(copy, placement.partition)) == primary, "server/", copy.server(),
              " differs from the primary of partition ", placement.partition);
    }
    const int group = static_cast<int>(placement.partition) / view.layout.partitions;
    const auto servers = std::ranges::count_if(
        view.Nodes(Role::kServer), [&](NodeId id) { return view.Find(id)->group == group; });
    Require(std::ssize(placement.copies) == std::min<int64_t>(view.layout.replicas, servers),
            "partition ", placement.partition, " has ", placement.copies.size(), " copies");
  }
}

Contents ReadServers(const Job& job, int group) {
  Contents contents;
  const int partitions = job.view().layout.partitions;
  for (int partition = group * partitions; partition < (group + 1) * partitions; ++partition) {
    const ps::Replica* primary = job.Find(job.view().placements[partition].copies[0], partition);
    for (const auto& [id, shard] : primary->state->shards().all()) {
      for (const store::RowBatch& rows : RowsOf(*shard)) contents.Add(shard->spec(), rows);
    }
  }
  return contents;
}

Result<Contents> ReadCheckpoint(Disk& disk, const std::string& folder) {
  const auto opened = checkpoint::OpenCheckpoint(disk, folder);
  GW_RETURN_IF_ERROR(opened);
  Contents contents{.manifest = opened->manifest};
  const Status read =
      ReadShards(disk, *opened, [&](const auto& table, const store::RowBatch& rows) {
        contents.Add(table.spec, rows);
        return Status();
      });
  Require(read.ok(), "a committed checkpoint is damaged: ", read);
  return contents;
}

}  // namespace gradwire::sim
