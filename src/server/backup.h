#pragma once

#include <cstdint>
#include <memory>

#include "server/replica.h"

namespace gradwire::ps {

// The receiving end of replication. It keeps its old state until a snapshot has wholly arrived, so
// an in-sync copy can be promoted at any moment.
class Backup {
 public:
  Backup(LaneContext& lane, Replica& replica) : lane_(lane), replica_(replica) {}

  // The caller of these two has checked the ticket and the epoch. Handle is for Greet and Install.
  Result<rpc::Message> Handle(const fb::Replication& head, const rpc::Message& message);
  Status Append(const fb::LogEntry& entry, Op&& op, const store::FoundRows& found);

 private:
  Result<rpc::Message> Greet(const fb::Replication& head);
  Status Install(const fb::Replication& head, const Buffer& payload);

  LaneContext& lane_;
  Replica& replica_;
  std::pair<uint32_t, uint64_t> greeting_;  // The epoch and the attempt of the latest greeting.
  std::unique_ptr<Partition> incoming_;     // Null unless a snapshot is arriving.
  uint64_t next_piece_ = 0;
};

}  // namespace gradwire::ps
