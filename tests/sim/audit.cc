#include "sim/audit.h"

#include <algorithm>

#include "checkpoint/series.h"
#include "support/read_shard.h"

namespace gradwire::sim {
namespace {

std::vector<store::RowBatch> RowsOf(store::Shard& shard) {
  std::vector<store::RowBatch> batches;
  const auto snapshot = shard.TakeSnapshot();
  for (uint64_t cursor = 0; auto batch = snapshot->Read(cursor, store::Column::kValues);)
    batches.push_back(std::move(*batch));
  return batches;
}

// Describes all of a replica, in a form that does not depend on how its rows are laid out.
std::string Describe(ps::Replica& replica) {
  const ps::PartitionSnapshot snapshot = replica.state->TakeSnapshot();
  std::string text(snapshot.image.text());
  for (const ps::Op& op : snapshot.staged) text += op.payload.text();
  for (const auto& [id, shard] : replica.state->shards().all()) {
    for (const store::RowBatch& rows : RowsOf(*shard)) text += ps::PackRows({id, rows}).text();
    for (const store::Changes& changes : shard->Periods()) {
      text += StrCat(" since ", changes.since, " erased ", Join(changes.erased, SIZE_MAX));
      for (uint64_t cursor = 0; const auto batch = changes.written->Next(cursor);)
        text += StrCat(" wrote ", Join(batch->keys, SIZE_MAX));
    }
  }
  return text;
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
    for (const fb::Copy& copy : std::span(placement.copies).subspan(1)) {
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
