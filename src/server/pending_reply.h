#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "partition/op.h"
#include "rpc/endpoint.h"

namespace gradwire::ps {

// Collects the answers to a request's parts, and replies when the last reference to it is dropped.
// A part that nobody answered, because its primary stepped down, is told to retry.
class PendingReply {
 public:
  // `expected` has the size of each part's answer, or 0 if the part needs no place for one.
  PendingReply(rpc::Endpoint& endpoint, const rpc::Origin& origin, std::span<const size_t> expected,
               const Status& unanswered);
  PendingReply(const PendingReply&) = delete;
  ~PendingReply() { endpoint_.Reply(origin_, PackReply(results_)); }

  // If every part is answered in its place, the reply is sent without a copy.
  Buffer PlaceOf(size_t part) const {
    return places_.empty() ? Buffer() : payload_.Slice(places_[part].first, places_[part].second);
  }
  // Parts that would make the reply too large are left for a retry.
  void Set(size_t part, Result<Buffer> result);

 private:
  rpc::Endpoint& endpoint_;
  const rpc::Origin origin_;
  PartResults results_;
  size_t bytes_ = 0;
  Buffer payload_;
  PooledVector<std::pair<size_t, size_t>> places_;  // Each part's offset and size in payload_.
};

// One part of a request, on its way through a primary.
struct ClientOp {
  Op op;
  std::shared_ptr<PendingReply> reply;
  size_t part;
};

}  // namespace gradwire::ps
