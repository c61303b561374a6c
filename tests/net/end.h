// One end of a connection, for tests that turn its transport themselves.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "net/transport.h"

namespace gradwire::net {

class End final : public Receiver {
 public:
  explicit End(std::unique_ptr<Transport> owned) : transport(std::move(owned)) {}

  void OnMessage(ConnectionId connection, const Frames& frames) override {
    messages.emplace_back(connection, Owned(frames));
  }
  void OnClosed(ConnectionId /*connection*/, const Status& cause) override {
    if (closed.ok()) closed = cause;
  }
  // Turns `other` too, as a connection through shared memory moves only while both ends run.
  template <typename Condition>
  void PollUntil(const Condition& condition) {
    for (transport->Poll(*this); !condition(); transport->Poll(*this)) {
      if (other != nullptr && other->transport != nullptr) {
        other->transport->Wait({});
        other->transport->Poll(*other);
      }
      if (!transport->busy())
        transport->Wait(other != nullptr ? Duration(1) : std::chrono::hours(1));
    }
  }
  std::pair<ConnectionId, Frames> Next() {
    PollUntil([this] { return !messages.empty(); });
    auto message = std::move(messages.front());
    messages.pop_front();
    return message;
  }
  // Returns once both ends of the connection are on a link. Returns its id at the other end.
  ConnectionId AwaitLink(ConnectionId connection) {
    PollUntil([&] { return transport->IsLinked(connection); });
    transport->Send(connection, {Buffer()});
    return other->Next().first;
  }
  Reach Probe(const Address& address) {
    std::optional<Reach> reach;
    transport->Probe(address, [&](Reach found) { reach = found; });
    PollUntil([&] { return reach.has_value(); });
    return *reach;
  }

  std::unique_ptr<Transport> transport;
  std::deque<std::pair<ConnectionId, Frames>> messages;
  Status closed;
  End* other = nullptr;
};

}  // namespace gradwire::net
