#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/table_call.h"
#include "rpc/loop.h"

namespace gradwire::ps {

// A table call that a Client has accepted and has not completed. It may lie inside a larger record.
struct PendingCall {
  // Which earlier calls must have completed before this call is sent.
  enum class After : uint8_t { kNone, kAllButWaitingReads, kAll };
  // What has become of a Step's attempt to go with the writes before it, as a StepAhead.
  enum class Ahead : uint8_t { kUntried, kUnderWay, kFailed };
  // A piece is numbered when it is first sent, so calls on different tables may pass each other.
  struct PieceState {
    uint64_t sequence = 0;  // The piece's fb::Part::sequence.
    uint64_t sent = 0;      // Its place in the order of the client's first sends, or 0 if unsent.
    bool done = false;
  };

  PendingCall(rpc::Loop& loop, TableCall&& call, std::function<void(Status)> done)
      : request(std::move(call)), completed(std::move(done)), began(loop.Now()), deadline(loop) {}
  bool packed(const Piece& piece) const { return piece.offset + piece.bytes <= packed_bytes; }
  bool retracting() const { return !retracted.empty(); }

  TableCall request;
  std::function<void(Status)> completed;
  Time began;
  Time patient_since = began;  // The time limit counts from here.
  rpc::Timer deadline;
  size_t packed_bytes = SIZE_MAX;  // How much of the payload is ready, or SIZE_MAX for all of it.
  uint64_t step = 0;
  uint64_t weight = 0;              // What the call adds to Client::pending_bytes().
  PooledVector<PieceState> states;  // There is one for each of request.pieces.
  // While the pieces are sent again to take them back, these are their first sequence numbers.
  PooledVector<uint64_t> retracted;
  size_t pieces_left = 0;  // The number of `states` that are not done.
  bool applied_some = false;
  Status error;           // The call's refusal, or the first error of a piece.
  std::string waits_for;  // The nodes that a server last said this call waits for.
  After after = After::kNone;
  Ahead ahead = Ahead::kUntried;
  bool abandoned = false;  // The call goes on, although its caller has been told that it failed.
  std::optional<fb::FailedStepT> failed_step;  // The latest failed step that a reply reported.
};

// The pieces [begin, end) of one call.
struct PieceRun {
  uint64_t call;
  size_t begin;
  size_t end;
  bool ahead = false;  // The call is a Step, and is sent as a StepAhead.
};

// The key is the call's id, which rises in the order of submission.
using PendingCalls = PooledMap<uint64_t, std::shared_ptr<PendingCall>>;

}  // namespace gradwire::ps
