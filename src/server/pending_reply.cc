#include "server/pending_reply.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {
namespace {

constexpr size_t kMostReplyBytes = 16 * limits::kChunkBytes;

}  // namespace

PendingReply::PendingReply(rpc::Endpoint& endpoint, const rpc::Origin& origin,
                           std::span<const size_t> expected, const Status& unanswered)
    : endpoint_(endpoint), origin_(origin), results_(expected.size(), unanswered) {
  size_t total = 0;
  for (const size_t bytes : expected) total += Padded(bytes);
  if (total == 0 || total > kMostReplyBytes) return;
  payload_ = Buffer::Allocate(total);
  places_.reserve(expected.size());
  for (size_t offset = 0; const size_t bytes : expected) {
    places_.emplace_back(offset, bytes);
    std::fill_n(payload_.data() + offset + bytes, Padded(bytes) - bytes, std::byte{});
    offset += Padded(bytes);
  }
}

void PendingReply::Set(size_t part, Result<Buffer> result) {
  if (bytes_ > kMostReplyBytes) return;
  bytes_ += result.ok() ? result->size() : 0;
  results_[part] = std::move(result);
}

}  // namespace gradwire::ps
