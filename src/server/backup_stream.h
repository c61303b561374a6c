#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "rpc/scoped_call.h"
#include "server/replica.h"

namespace gradwire::ps {

// A primary's stream to one backup. It greets the backup to learn its position, sends a snapshot if
// the log does not lead on from there, and then sends the log. Any failure starts the stream over.
class BackupStream {
 public:
  struct Listeners {
    std::function<void(Appends)> ahead;  // The backup has these entries, which the log lacked.
    Task advanced;                       // greeted() has become true, or acknowledged() has grown.
  };

  BackupStream(LaneContext& lane, Replica& replica, const fb::Copy& copy, Listeners listeners);

  const std::string& name() const { return peer_.name; }
  void SetInSync() { counts_ = true; }
  // Whether a write must reach the backup to be acknowledged. A new backup begins to count before
  // the scheduler hears that it has caught up, so from then on it has every acknowledged write.
  bool counts() const { return counts_; }
  bool greeted() const { return greeted_; }  // The backup has said where it is, at least once.
  uint64_t acknowledged() const { return acknowledged_; }
  // The backup needs only the log entries after this index.
  uint64_t needs_after() const { return stage_ == Stage::kGreeting ? 0 : received_; }

  // Sends the log entries that the backup has not been sent.
  void SendLog();
  void Tick();

 private:
  enum class Stage : uint8_t { kGreeting, kInstalling, kStreaming };
  struct Transfer {
    PartitionSnapshot snapshot;
    Position position;
    uint64_t pieces = 0;  // How many pieces have been sent.
    Time rested{};        // When the last pause between pieces began.
    size_t staged = 0;    // The next staged write to send. The tables follow the last of them.
  };

  void Greet();
  void OnGreeted(const rpc::Message& reply);
  void SendPiece();
  void Rest(Time sent);
  // Whether this server has been told to stop, and no server that stays has the partition.
  bool Urgent() const;
  void BeginStream(uint64_t from);
  void OnAcknowledged(uint64_t index);
  void OnAppended(uint64_t index, const Status& result);
  // Sends a Greet or an Install.
  void Send(rpc::Method method, fb::ReplicationT head, const Op* op, Buffer payload,
            std::function<void(const rpc::Message&)> replied);
  void StartOver(const Status& cause);
  void ReportStranded();
  void Report(bool caught_up);

  LaneContext& lane_;
  Replica& replica_;
  const uint32_t epoch_ = replica_.epoch;
  const uint64_t ticket_;
  const rpc::Peer peer_;
  const Listeners listeners_;

  Stage stage_ = Stage::kGreeting;
  uint64_t attempt_ = 0;  // The number of greetings so far.
  bool greeted_ = false;
  std::optional<Transfer> transfer_;
  uint64_t received_ = 0;  // The last entry that the backup holds, or will hold with its snapshot.
  uint64_t sent_ = 0;      // While streaming, acknowledged_ == received_ <= sent_.
  uint64_t acknowledged_ = 0;
  uint64_t unacknowledged_bytes_ = 0;  // Those of the entries after acknowledged_, through sent_.
  bool counts_;
  // A new backup first catches up to this entry while writes go on without it. It then begins to
  // count, and the goal moves once more, to the end of the log.
  std::optional<uint64_t> goal_;
  bool new_copy_ = !counts_;  // The backup began out of sync, and is not reported as caught up yet.

  Time last_progress_ = lane_.Now();
  Duration pause_{};  // The wait before the next greeting. It doubles with each failure.
  bool reported_unreachable_ = false;
  bool reported_stranded_ = false;
  rpc::ScopedCall call_;
  // This is null unless the stream is streaming, so that it hears nothing of an earlier attempt.
  std::shared_ptr<Appender::Listener> listener_;
  rpc::Timer pause_timer_{lane_.endpoint.loop()};
};

}  // namespace gradwire::ps
