#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "client/pending_call.h"
#include "rpc/message.h"

namespace gradwire::ps {

// Turns one client's pieces into requests. It numbers each write when the write is first sent, and
// tells each read which write it must see.
class RequestWriter {
 public:
  RequestWriter(int writer, uint32_t generation, size_t partitions)
      : writer_(writer), generation_(generation), sequences_(partitions) {}

  // Adds some of a call's pieces to the next request.
  void Add(const PieceRun& run, PendingCall& call);
  rpc::Message Finish();
  // Notes that a write has its answer, or has been given up.
  void OnWriteEnded(uint32_t partition, uint64_t sequence, bool applied);

 private:
  // The numbers of the writes to one partition. acknowledged < next, and watermark <= next.
  struct Sequences {
    uint64_t next = 1;
    uint64_t watermark = 1;     // Every lower write has its answer or was given up.
    uint64_t acknowledged = 0;  // The highest write that has succeeded.
    // The writes above the watermark that have ended.
    std::set<uint64_t, std::less<>, Recycler<uint64_t>> ended_early;
  };

  void AddPart(size_t index, PendingCall& call);

  const int writer_;
  const uint32_t generation_;
  std::vector<Sequences> sequences_;  // The index is the partition.
  uint64_t pieces_sent_ = 0;

  // The next request.
  std::vector<fb::OpRun> runs_;
  std::vector<fb::Part> parts_;
  std::vector<Buffer> payloads_;
  uint64_t trace_ = 0;
};

}  // namespace gradwire::ps
