#include "sim/audit.h"

#include <algorithm>

#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"

namespace gradwire::sim {
namespace {

// All of a replica, in a form that does not depend on how its rows are laid out.
std::string Describe(ps::Replica& replica) {
  const ps::PartitionSnapshot snapshot = replica.state->TakeSnapshot();
  std::string text(snapshot.image.text());
  for (const ps::Op& op : snapshot.staged) text += op.payload.text();
  for (const auto& [id, shard] : replica.state->shards().all()) {
    for (std::optional<uint64_t> cursor = 0; cursor;) {
      table::ScanPage page = shard->Scan(*cursor);
      text += ps::PackRows({id, {std::move(page.keys), std::move(page.values)}}).text();
      cursor = page.next;
    }
  }
  return text;
}

}  // namespace

bool Settled(const cluster::View& view, const FindReplica& find) {
  if (view.State() != ClusterState::kReady) return false;
  return std::ranges::all_of(view.placements, [&](const fb::PlacementT& placement) {
    const ps::Replica* primary = find(placement.copies[0], placement.partition);
    return std::ranges::all_of(placement.copies, [&](const fb::Copy& copy) {
      const ps::Replica* replica = find(copy, placement.partition);
      return primary != nullptr && replica != nullptr &&
             replica->log.last() == primary->log.last() &&
             replica->state->quorum().Behind({}, UINT64_MAX).empty() &&
             replica->state->quorum().held_for() == 0;
    });
  });
}

void AuditServers(const cluster::View& view, const FindReplica& find, Ledger& ledger) {
  for (const fb::PlacementT& placement : view.placements) {
    const std::string primary = Describe(*find(placement.copies[0], placement.partition));
    for (const fb::Copy& copy : std::span(placement.copies).subspan(1)) {
      Require(Describe(*find(copy, placement.partition)) == primary, "server/", copy.server(),
              " differs from the primary of partition ", placement.partition);
    }
    const int group = static_cast<int>(placement.partition) / view.layout.partitions;
    const auto servers = std::ranges::count_if(
        view.Nodes(Role::kServer), [&](NodeId id) { return view.Find(id)->group == group; });
    Require(std::ssize(placement.copies) == std::min<int64_t>(view.layout.replicas, servers),
            "partition ", placement.partition, " has ", placement.copies.size(), " copies");
  }

  for (int group = 0; group < view.layout.server_groups; ++group) {
    const auto read = [&](const table::Spec& spec, uint64_t key) {
      const uint32_t partition =
          group * view.layout.partitions + spec.PartitionOf(key, view.layout.partitions);
      float value = 0;
      find(view.placements[partition].copies[0], partition)
          ->state->shards()
          .Find(spec.id)
          .value()
          ->Pull({&key, 1}, {&value, 1});
      return value;
    };
    ledger.CheckCounts([&](uint64_t key) { return read(Ledger::Counts(), key); });
    Ledger::Model model;
    for (uint64_t key = 0; key < Ledger::kModelKeys; ++key)
      model.push_back(read(Ledger::ModelSpec(), key));
    ledger.SawModel(ledger.steps(), model);
  }
}

void AuditCheckpoint(Disk& disk, const std::string& folder, Ledger& ledger) {
  const auto opened = checkpoint::OpenCheckpoint(disk, folder);
  Require(opened.ok(), "a committed checkpoint does not open: ", opened.status());
  Ledger::Model model(Ledger::kModelKeys);
  for (const checkpoint::ShardFile& shard : opened->manifest.shards) {
    const Status read =
        ReadShard(disk, *opened, shard, [&](const auto& table, const table::RowBatch& rows) {
          for (size_t i = 0; i < rows.keys.size() && table.spec.synchronous(); ++i)
            model.at(rows.keys[i]) = rows.values[i];
          return Status();
        });
    Require(read.ok(), "a committed checkpoint is damaged: ", read);
  }
  ledger.SawModel(opened->manifest.step, model);
}

}  // namespace gradwire::sim
