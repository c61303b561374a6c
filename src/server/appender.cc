#include "server/appender.h"

#include <algorithm>

#include "base/limits.h"

namespace gradwire::ps {
namespace {

// A batch holds what one table request may, and a payload this large is never copied into one.
constexpr size_t kBatchBytes = limits::kChunkBytes + 64 * limits::kKiB;
constexpr size_t kUncopiedBytes = 128 * limits::kKiB;

}  // namespace

bool Appender::Batch::Takes(const Buffer& payload) const {
  if (entries.size() == kRequestParts || bytes + payload.size() > kBatchBytes) return false;
  return std::max(payload.size(), payloads.back().size()) < kUncopiedBytes ||
         Adjacent(payloads.back(), payload);
}

void Appender::Add(const rpc::Peer& peer, const fb::LogEntry& entry, const Op& op,
                   std::weak_ptr<Listener> listener) {
  auto batch = std::ranges::find_if(open_, [&peer](const Batch& open) {
    return open.peer.incarnation == peer.incarnation && open.peer.address.port == peer.address.port;
  });
  if (batch != open_.end() && !batch->Takes(op.payload)) Send(*std::exchange(batch, open_.end()));
  if (batch == open_.end()) {
    batch = open_.emplace(open_.end(), *this, peer, op.trace);
    batch->place = batch;
    if (!flush_timer_.pending()) flush_timer_.After({}, [this] { Flush(); });
  }
  batch->entries.push_back(entry);
  batch->listeners.push_back(std::move(listener));
  batch->payloads.push_back(op.payload);
  batch->bytes += Padded(op.payload.size());
}

void Appender::Flush() {
  flush_timer_.Cancel();
  while (!open_.empty()) Send(open_.front());
}

void Appender::Send(Batch& batch) {
  sent_.splice(sent_.end(), open_, batch.place);
  rpc::Message message = PackAppends(batch.entries, Concatenate(std::exchange(batch.payloads, {})));
  message.trace = batch.trace;
  const Time now = endpoint_.loop().Now();
  endpoint_.Start(batch, batch.peer, std::move(message), {now, Later(now, timeout_)});
}

void Appender::Batch::OnDone(Result<rpc::Message>&& reply) {
  Batches answered;
  answered.splice(answered.end(), appender.sent_, place);
  const auto results = reply.ok() ? UnpackReply(*reply, entries.size()) : reply.status();
  for (size_t i = 0; i < entries.size(); ++i) {
    if (const std::shared_ptr<Listener> listener = listeners[i].lock())
      (*listener)(entries[i].index(), results.ok() ? (*results)[i].status() : results.status());
  }
}

}  // namespace gradwire::ps
