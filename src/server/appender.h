#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <memory>

#include "partition/op.h"
#include "rpc/endpoint.h"

namespace gradwire::ps {

// Sends the log entries of all of a lane's primaries, in one Append for each lane that has backups.
class Appender {
 public:
  // Hears what became of the entry with that index. Entries are answered in the order added.
  using Listener = std::function<void(uint64_t index, const Status& result)>;

  Appender(rpc::Endpoint& endpoint, Duration timeout) : endpoint_(endpoint), timeout_(timeout) {}

  // The entry leaves at the next Flush, and by the end of the loop's turn at the latest.
  void Add(const rpc::Peer& peer, const fb::LogEntry& entry, const Op& op,
           std::weak_ptr<Listener> listener);
  void Flush();

 private:
  struct Batch;
  using Batches = std::list<Batch, Recycler<Batch>>;
  struct Batch final : rpc::Call {
    Batch(Appender& owner, const rpc::Peer& to, uint64_t request)
        : appender(owner), peer(to), trace(request) {}
    // Whether an entry with this payload may join the batch.
    bool Takes(const Buffer& payload) const;
    void OnDone(Result<rpc::Message>&& reply) override;

    Appender& appender;
    const rpc::Peer peer;
    const uint64_t trace;
    Batches::iterator place;  // Where the batch is in open_, and later in sent_.
    PooledVector<fb::LogEntry> entries;
    PooledVector<std::weak_ptr<Listener>> listeners;  // There is one for each entry.
    PooledVector<Buffer> payloads;
    size_t bytes = 0;
  };

  void Send(Batch& batch);

  rpc::Endpoint& endpoint_;
  const Duration timeout_;
  Batches open_;  // At most one for each peer.
  Batches sent_;
  rpc::Timer flush_timer_{endpoint_.loop()};
};

}  // namespace gradwire::ps
