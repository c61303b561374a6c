#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/table_call.h"
#include "rpc/loop.h"

namespace gradwire::ps {

// A table call that a Client has accepted and has not completed.
struct PendingCall {
  // Which earlier calls must have completed before this call is sent.
  enum class After : uint8_t { kNone, kAllButWaitingReads, kAll };
  // A piece is numbered when it is first sent, so calls on different tables may pass each other.
  struct PieceState {
    uint64_t sequence = 0;  // The piece's fb::Part::sequence.
    uint64_t sent = 0;      // Its place in the order of the client's first sends, or 0 if unsent.
    bool done = false;
  };

  explicit PendingCall(rpc::Loop& loop) : began(loop.Now()), deadline(loop) {}
  bool retracting() const { return !retracted.empty(); }

  TableCall request;
  std::function<void(Status)> completed;
  Time began;
  rpc::Timer deadline;
  uint64_t step = 0;
  uint64_t weight = 0;             // What the call adds to Client::pending_bytes().
  std::vector<PieceState> states;  // There is one for each of request.pieces.
  // While the pieces are sent again to take them back, these are their first sequence numbers.
  std::vector<uint64_t> retracted;
  size_t pieces_left = 0;  // The number of `states` that are not done.
  bool applied_some = false;
  Status error;           // The call's refusal, or the first error of a piece.
  std::string waits_for;  // The nodes that a server last said this call waits for.
  After after = After::kNone;
  bool abandoned = false;  // The call goes on, although its caller has been told that it failed.
  std::optional<fb::FailedStepT> failed_step;  // The latest failed step that a reply reported.
};

// The key is the call's id, which rises in the order of submission.
using PendingCalls = std::map<uint64_t, PendingCall>;

}  // namespace gradwire::ps
