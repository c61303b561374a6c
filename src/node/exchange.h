#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "node/operations.h"

namespace gradwire::internal {

// Matches the n-th receive from a peer to that peer's n-th send. For the loop's owner.
class Exchange {
 public:
  // `heard` is told the sender of all data that arrives.
  Exchange(LoopThread& station, Operations& operations, std::function<void(NodeId)> heard);

  // The next send to `peer`.
  rpc::Message NextSend(const rpc::Peer& peer, Buffer payload);
  void Receive(const OperationPtr& operation, const rpc::Peer& peer, Time deadline);
  // Each uses up the number of a call that failed before it could be made.
  void SkipSend(const rpc::Peer& peer) { ++partners_[peer.incarnation].sent; }
  void SkipReceive(const rpc::Peer& peer);
  // Fails the receives from a peer that has gone, or from all.
  void Close(uint64_t incarnation, const Status& cause);
  void Close(const Status& cause);

 private:
  struct Receiving {
    OperationPtr operation;
    std::unique_ptr<rpc::Timer> timer;
    std::unique_ptr<LongWait> wait;  // Made once it is late.
  };
  // A restarted peer counts from the start again.
  struct Partner {
    uint64_t sent = 0;
    uint64_t received = 0;
    std::map<uint64_t, Buffer> early;
    std::map<uint64_t, Receiving> waiting;
  };

  // Logs a receive that is late, until it completes or fails at `deadline`.
  void Watch(Partner& partner, uint64_t number, const std::string& peer, Time began, Time deadline);
  Status OnData(const rpc::Origin& origin, const rpc::Message& message);
  void Complete(Partner& partner, uint64_t number, const Result<Buffer>& data);

  LoopThread& station_;
  Operations& operations_;
  std::map<uint64_t, Partner> partners_;  // By incarnation.
  uint64_t early_bytes_ = 0;
};

}  // namespace gradwire::internal
