#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "calls/operations.h"

namespace gradwire::internal {

// Matches the n-th receive from a peer to that peer's n-th send. The main loop owns it.
class Exchange {
 public:
  // `heard` is told the sender of all data that arrives.
  Exchange(Operations& operations, std::function<void(NodeId)> heard);

  // Numbers `payload` as the next send to `peer`.
  rpc::Message NextSend(const rpc::Peer& peer, Buffer payload);
  void Receive(const OperationPtr& operation, const rpc::Peer& peer, Time deadline);
  // These two use up the number of a call that failed before it could be made.
  void SkipSend(const rpc::Peer& peer) { ++partners_[peer.incarnation].sent; }
  void SkipReceive(const rpc::Peer& peer);
  // Fails the receives from a peer that has gone, or from all peers.
  void Close(uint64_t incarnation, const Status& cause);
  void Close(const Status& cause);

 private:
  struct Receiving {
    OperationPtr operation;
    std::unique_ptr<rpc::Timer> timer;
    std::unique_ptr<LongWait> wait;  // This is null until the receive is late.
  };
  // One process of a peer. A restarted peer counts from the start again.
  struct Partner {
    uint64_t sent = 0;                      // The number of the last send.
    uint64_t received = 0;                  // The number of the last receive that was begun.
    std::map<uint64_t, Buffer> early;       // Data with numbers above `received`.
    std::map<uint64_t, Receiving> waiting;  // Receives with numbers up to `received`.
  };

  // Logs a receive that is late, until it completes or fails at `deadline`.
  void Watch(Partner& partner, uint64_t number, const std::string& peer, Time began, Time deadline);
  Status OnData(const rpc::Origin& origin, const rpc::Message& message);
  void Complete(Partner& partner, uint64_t number, const Result<Buffer>& data);

  LoopThread& thread_;
  Operations& operations_;
  std::map<uint64_t, Partner> partners_;  // By incarnation.
  uint64_t early_bytes_ = 0;              // The sum over all partners.
};

}  // namespace gradwire::internal
