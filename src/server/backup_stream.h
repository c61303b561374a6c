#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "server/replica.h"

namespace gradwire::ps {

// A primary's stream to one other copy. It greets the copy to learn its position, sends a snapshot
// if the log does not lead on from there, and then sends the log. Any failure starts it over.
class BackupStream {
 public:
  // `advanced` is called when acknowledged() has grown.
  BackupStream(LaneContext& lane, Replica& replica, const fb::Copy& copy, Task advanced);

  const std::string& name() const { return peer_.name; }
  void SetInSync() { counts_ = true; }
  // Whether a write must reach it to be acknowledged. A new copy begins to count before the
  // scheduler hears that it has caught up, so it never lacks what is acknowledged after that.
  bool counts() const { return counts_; }
  uint64_t acknowledged() const { return acknowledged_; }
  // It needs no entry up to this one.
  uint64_t needs_after() const { return stage_ == Stage::kGreeting ? 0 : received_; }

  // Sends the entries that it has not been sent.
  void SendLog();
  void Tick();

 private:
  enum class Stage : uint8_t { kGreeting, kInstalling, kStreaming };
  struct Transfer {
    PartitionSnapshot snapshot;
    Position position;
    uint64_t pieces = 0;
    size_t staged = 0;
    size_t table = 0;
    uint64_t cursor = 0;
  };

  void Greet();
  void OnGreeted(const rpc::Message& reply);
  void SendPiece();
  void BeginStream(uint64_t from);
  void OnAcknowledged(uint64_t index);
  void Send(rpc::Method method, fb::ReplicationT head, const Op* op, Buffer payload,
            std::function<void(const rpc::Message&)> replied);
  void StartOver(const Status& cause);
  void Report(bool caught_up);

  LaneContext& lane_;
  Replica& replica_;
  const uint32_t epoch_;
  const uint64_t ticket_;
  const rpc::Peer peer_;
  const Task advanced_;

  Stage stage_ = Stage::kGreeting;
  uint64_t attempt_ = 0;
  std::optional<Transfer> transfer_;
  uint64_t received_ = 0;  // Or will have, once the snapshot is in.
  uint64_t sent_ = 0;
  uint64_t acknowledged_ = 0;
  bool counts_;
  // A new copy catches up to here while writes go on without it, and then once more while it
  // counts.
  std::optional<uint64_t> goal_;
  bool new_copy_;

  Time last_progress_;
  Duration pause_{};
  bool reported_unreachable_ = false;
  std::deque<rpc::ScopedCall> calls_;
  rpc::Timer retry_timer_;
};

}  // namespace gradwire::ps
