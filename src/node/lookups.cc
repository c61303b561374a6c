#include "node/lookups.h"

#include "node/runtime.h"

namespace gradwire::internal {

bool Lookups::Ready(NodeId peer) const {
  return runtime_.membership().view.Knows(peer) && !held_.Has(peer);
}

bool Lookups::Ready(const cluster::NodeSet& peers) const {
  return runtime_.membership().view.Knows(peers) && !held_.Overlaps(peers);
}

bool Lookups::full() const { return bytes_ >= runtime_.context.config.queue_bytes; }

Status Lookups::Add(const OperationPtr& operation, Call call) {
  GW_RETURN_IF_ERROR(runtime_.CheckRunning());
  runtime_.Follow(call.peers);
  held_.Add(call.peers);
  call.bytes += 512 + 64 * call.peers.nodes.size();
  bytes_ += call.bytes;
  Waiting& waiting = waiting_.emplace_back(loop_, operation, std::move(call));
  operation->cancel = [this, &waiting](const Status&) {
    waiting.timer.Cancel();
    waiting.call.start = nullptr;
    if (!std::exchange(review_due_, true)) loop_.Defer([this] { Review(); });
  };
  waiting.timer.At(waiting.call.deadline, [this, &waiting, began = loop_.Now()] {
    const cluster::NodeSet& peers = waiting.call.peers;
    const std::string whom = peers.everyone ? "the workers" : Join(peers.nodes);
    const Duration waited = loop_.Now() - began;
    runtime_.context.log.GaveUp("scheduler", whom, "scheduler", waited);
    runtime_.operations->Abort(
        waiting.operation, Fail(Code::kDeadlineExceeded, whom,
                                ": the scheduler gave no address within ", FormatDuration(waited)));
  });
  return {};
}

void Lookups::Review() {
  review_due_ = false;
  held_ = {};
  const Status running = runtime_.CheckRunning();
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    const OperationPtr& operation = next->operation;
    const Call& call = next->call;
    if (!running.ok()) {
      runtime_.operations->Settle(operation, running);
    } else if (!Ready(call.peers) && (call.start || call.forfeit)) {
      held_.Add(next++->call.peers);
      continue;
    } else if (call.start) {
      operation->cancel = nullptr;
      if (const Status begun = call.start(); !begun.ok())
        runtime_.operations->Settle(operation, begun);
    } else if (call.forfeit) {
      call.forfeit();
    }
    bytes_ -= call.bytes;
    next = waiting_.erase(next);
  }
}

}  // namespace gradwire::internal
