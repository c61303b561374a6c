#include "server/capture_writer.h"

#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

Result<Buffer> WriteCapture(Disk& disk, const fb::WriteOrderT& order, uint32_t slice,
                            const CapturedTables& captured) {
  std::vector<checkpoint::TableToWrite> tables;
  tables.reserve(captured.size());
  for (const auto& [whole, changes] : captured)
    tables.push_back({whole.get(), order.incremental && changes ? &*changes : nullptr});
  GW_ASSIGN(const auto shard, checkpoint::WriteShard(disk, order.folder, slice, tables));
  fb::WrittenFileT file;
  file.name = shard.name;
  file.bytes = shard.bytes;
  file.checksum = shard.checksum;
  for (const auto& [name, rows] : shard.rows) wire::Append(file.rows, {.name = name, .rows = rows});
  for (const auto& [name, own] : shard.changes)
    wire::Append(file.changes, {.name = name, .rows = own.total_rows, .erased = own.erased});
  return wire::Pack(file);
}

}  // namespace

void CaptureWriter::Allow(uint64_t save, CapturedTables tables) {
  save_ = save;
  // With several server groups, only the master of each slice writes a file.
  const bool writes = save != 0 && MasterOf(lane_.view().layout, partition_) == partition_;
  held_ = unwritten_ = writes ? std::make_shared<CapturedTables>(std::move(tables)) : nullptr;
  result_.reset();
  retry_timer_.Cancel();
}

Result<Buffer> CaptureWriter::Write(const Op& op) {
  const uint64_t save = std::get<ops::WriteCapture>(op.kind).save;
  if (result_ != nullptr && save_ == save) return *result_;
  if (save_ != save || unwritten_ == nullptr)
    return Status(Code::kCancelled, "a partition moved during the save");
  GW_ASSIGN(const auto order, wire::Unpack<fb::WriteOrderT>(op.payload.text()));
  result_ = std::make_shared<Result<Buffer>>(
      Status(kWaiting, StrCat("the disk of ", lane_.endpoint.self().id)));
  const Duration patience = checkpoint::LongestCaching(lane_.config.heartbeat_timeout);
  Attempt(order, std::move(unwritten_), lane_.Now() + patience);
  return *result_;
}

void CaptureWriter::Attempt(const fb::WriteOrderT& order,
                            std::shared_ptr<const CapturedTables> tables, Time deadline) {
  // Only this writer may be destroyed before the task ends. If it is, `wanted` has expired.
  World& world = lane_.endpoint.world();
  world.OnDiskInAnyOrder(
      order.folder, [=, this, &world, tables = std::move(tables), &loop = lane_.endpoint.loop(),
                     wanted = std::weak_ptr(result_),
                     slice = partition_ % lane_.view().layout.partitions]() mutable {
        if (wanted.expired()) return;
        const Result<Buffer> file = CatchLackOfMemory("write the checkpoint", [&] {
          return WriteCapture(world.disk, order, slice, *tables);
        });
        if (!file.ok() || wanted.expired())
          std::ignore = world.disk.Remove(order.folder + "/" + checkpoint::ShardFileName(slice));
        const bool unseen = file.status().code() == checkpoint::kNotShared;
        unseen ? checkpoint::RefreshListings(world.disk, order.folder) : tables.reset();
        loop.Post([=, this, &world] {
          const auto result = wanted.lock();
          if (result && unseen && world.clock.Now() < deadline) {
            return retry_timer_.After(checkpoint::kLookAgainAfter,
                                      [=, this] { Attempt(order, tables, deadline); });
          }
          if (!file.ok())
            world.log.Repeating(LogLevel::kError, "write_failed",
                                {{"cause", file.status().message()}});
          if (!result) return;
          *result = file;
          written_();
        });
      });
}

}  // namespace gradwire::ps
