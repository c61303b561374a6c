#include "messaging/exchange.h"

#include <algorithm>
#include <cstring>

#include "base/limits.h"

namespace gradwire::internal {
namespace {

// Data that nobody has asked for yet is refused once this much of it is kept.
constexpr uint64_t kEarlyBytes = limits::kGiB;

uint64_t KeptBytes(const Buffer& data) { return 256 + data.size(); }

}  // namespace

Exchange::Exchange(Operations& operations, std::function<void(NodeId)> heard)
    : thread_(operations.thread()), operations_(operations) {
  thread_.endpoint.Handle(
      rpc::Method::Exchange,
      [this, heard = std::move(heard)](const rpc::Origin& origin, const rpc::Message& message) {
        heard(origin.sender);
        const Status kept = OnData(origin, message);
        thread_.endpoint.Reply(origin, kept.ok() ? Result<rpc::Message>(rpc::Message()) : kept);
      });
}

rpc::Message Exchange::NextSend(const rpc::Peer& peer, Buffer payload) {
  const uint64_t number = ++partners_[peer.incarnation].sent;
  return {rpc::Method::Exchange,
          {reinterpret_cast<const char*>(&number), sizeof number},
          std::move(payload)};
}

void Exchange::Receive(const OperationPtr& operation, const rpc::Peer& peer, Time deadline) {
  Partner& partner = partners_[peer.incarnation];
  const uint64_t number = ++partner.received;
  partner.waiting[number] = {operation, std::make_unique<rpc::Timer>(thread_.loop)};
  if (const auto early = partner.early.extract(number)) {
    early_bytes_ -= KeptBytes(early.mapped());
    return Complete(partner, number, early.mapped());
  }
  operation->cancel = [this, &partner, number](const Status& cause) {
    Complete(partner, number, cause);
  };
  Watch(partner, number, peer.name, thread_.loop.Now(), deadline);
}

void Exchange::SkipReceive(const rpc::Peer& peer) {
  Partner& partner = partners_[peer.incarnation];
  if (const auto early = partner.early.extract(++partner.received))
    early_bytes_ -= KeptBytes(early.mapped());
}

void Exchange::Watch(Partner& partner, uint64_t number, const std::string& peer, Time began,
                     Time deadline) {
  const Time next = std::min(deadline, thread_.loop.Now() + LongWait::kLong);
  partner.waiting.at(number).timer->At(next, [=, this, &partner] {
    Logger& log = thread_.endpoint.world().log;
    if (next == deadline) {
      log.GaveUp("receive", "", peer, deadline - began);
      return Complete(partner, number,
                      Fail(Code::kDeadlineExceeded, peer, ": its send number ", number,
                           " did not come in time"));
    }
    if (auto& [oldest, receiving] = *partner.waiting.begin(); oldest == number) {
      if (!receiving.wait) receiving.wait = std::make_unique<LongWait>(log, "receive", "", began);
      receiving.wait->StillWaitingFor(peer);
    }
    Watch(partner, number, peer, began, deadline);
  });
}

void Exchange::Close(uint64_t incarnation, const Status& cause) {
  const auto found = partners_.find(incarnation);
  if (found == partners_.end()) return;
  Partner& partner = found->second;
  while (!partner.waiting.empty()) Complete(partner, partner.waiting.begin()->first, cause);
  for (const auto& [number, data] : partner.early) early_bytes_ -= KeptBytes(data);
  partners_.erase(found);
}

void Exchange::Close(const Status& cause) {
  while (!partners_.empty()) Close(partners_.begin()->first, cause);
}

Status Exchange::OnData(const rpc::Origin& origin, const rpc::Message& message) {
  uint64_t number = 0;
  if (message.head.size() != sizeof number)
    return {Code::kInvalidArgument, "the send is malformed"};
  std::memcpy(&number, message.head.data(), sizeof number);
  Partner& partner = partners_[origin.incarnation];
  // Within a process the payload is the sender's memory, which is its own again after the reply.
  const Buffer data = Buffer::Copy(message.payload.bytes());
  if (number <= partner.received) {
    Complete(partner, number, data);
  } else if (early_bytes_ >= kEarlyBytes) {
    return Fail(Code::kResourceExhausted, thread_.endpoint.self().id, " holds ", early_bytes_,
                " bytes that it has not asked for yet; receive them first");
  } else if (partner.early.emplace(number, data).second) {
    early_bytes_ += KeptBytes(data);
  }
  return {};
}

void Exchange::Complete(Partner& partner, uint64_t number, const Result<Buffer>& data) {
  const auto entry = partner.waiting.extract(number);
  if (entry.empty()) return;
  if (data.ok()) entry.mapped().operation->SetReply(0, Buffer(*data));
  operations_.Settle(entry.mapped().operation, data.status());
}

}  // namespace gradwire::internal
