#pragma once

#include <cstdint>
#include <memory>

#include "server/replica.h"

namespace gradwire::ps {

// Saves are numbered upwards, across restarts of the scheduler.
constexpr uint64_t SaveNumber(uint32_t term, uint32_t count) {
  return uint64_t{term} << 32 | count;
}
constexpr uint32_t TermOfSave(uint64_t save) { return static_cast<uint32_t>(save >> 32); }

// Writes a partition's capture to its checkpoint file, on a thread other than the lane's.
class CaptureWriter {
 public:
  // `written` is called on the lane when Write has a result.
  CaptureWriter(LaneContext& lane, uint32_t partition, Task written)
      : lane_(lane), partition_(partition), written_(std::move(written)) {}

  // Only the primary that took a capture may write it. A primary that was replaced may still be
  // writing, and two servers must never write the same file.
  void Allow(uint64_t save, CapturedTables tables);
  // Call when the save has ended. A write that is still under way then removes its file.
  void Release(uint64_t save) {
    if (save >= save_) Allow(0, {});
  }
  // Starts the write that a WriteCapture asks for, once. Returns kWaiting until the write ends.
  Result<Buffer> Write(const Op& op);
  // The tables are let go as soon as they are written.
  bool holds_tables() const { return !held_.expired(); }

 private:
  void Attempt(const fb::WriteOrderT& order, std::shared_ptr<const CapturedTables> tables,
               Time deadline);

  LaneContext& lane_;
  const uint32_t partition_;
  const Task written_;
  uint64_t save_ = 0;                                // The save whose capture may be written, or 0.
  std::shared_ptr<const CapturedTables> unwritten_;  // Null once the write has started.
  std::weak_ptr<const CapturedTables> held_;
  std::shared_ptr<Result<Buffer>> result_;  // Null until the write starts.
  rpc::Timer retry_timer_{lane_.endpoint.loop()};
};

}  // namespace gradwire::ps
