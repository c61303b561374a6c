#include "server/capture_writer.h"

#include "checkpoint/folder.h"
#include "checkpoint/shard_file.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

Result<Buffer> WriteFile(Disk& disk, const std::string& draft, uint32_t slice,
                         const Capture& capture) {
  GW_ASSIGN(const auto shard, checkpoint::WriteShard(disk, draft, slice, capture.tables));
  fb::WrittenFileT file{.name = shard.name, .bytes = shard.bytes, .checksum = shard.checksum};
  for (const auto& [table, rows] : shard.rows) {
    file.tables.push_back(table);
    file.rows.push_back(rows);
  }
  return wire::Pack(file);
}

}  // namespace

Result<Buffer> CaptureWriter::Write(const Op& op, const std::shared_ptr<const Capture>& capture) {
  const uint64_t save = std::get<ops::WriteCapture>(op.kind).save;
  if (result_ != nullptr && save_ == save) return *result_;
  if (save_ != save || capture == nullptr || capture->save != save)
    return Status(Code::kCancelled, "a partition moved during the save");
  result_ = std::make_shared<Result<Buffer>>(
      Status(kWaiting, StrCat("the disk of ", lane_.endpoint.self().id)));
  const Duration patience = checkpoint::LongestCaching(lane_.config.heartbeat_timeout);
  Attempt(std::string(op.payload.text()), capture, lane_.Now() + patience);
  return *result_;
}

void CaptureWriter::Attempt(const std::string& draft, const std::shared_ptr<const Capture>& capture,
                            Time deadline) {
  // Only this writer may be destroyed before the task ends. If it is, `wanted` has expired.
  World& world = lane_.endpoint.world();
  world.OnDisk(draft, [=, this, &world, &loop = lane_.endpoint.loop(),
                       wanted = std::weak_ptr(result_),
                       slice = partition_ % lane_.view().layout.partitions] {
    if (wanted.expired()) return;
    const Result<Buffer> file = WriteFile(world.disk, draft, slice, *capture);
    if (!file.ok() || wanted.expired())
      std::ignore = world.disk.Remove(draft + "/" + checkpoint::ShardFileName(slice));
    const bool unseen = file.status().code() == checkpoint::kNotShared;
    if (unseen) checkpoint::RefreshListings(world.disk, draft);
    loop.Post([=, this, &world] {
      const auto result = wanted.lock();
      if (result && unseen && world.clock.Now() < deadline) {
        return retry_timer_.After(checkpoint::kLookAgainAfter,
                                  [=, this] { Attempt(draft, capture, deadline); });
      }
      if (!file.ok())
        world.log.Repeating(LogLevel::kError, "write_failed", {{"cause", file.status().message()}});
      if (!result) return;
      *result = file;
      written_();
    });
  });
}

}  // namespace gradwire::ps
