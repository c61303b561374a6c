#pragma once

#include <map>
#include <optional>
#include <string>

#include "rpc/endpoint.h"

namespace gradwire::internal {

// Logs users' messages that go unanswered for long: those sent from this loop, and those that its
// handlers hold. For the loop's owner.
class MessageWatch {
 public:
  // Part of a request that a handler has been given. They form a ring, in the order of arrival.
  struct Held {
    void Release() const {
      earlier->later = later;
      later->earlier = earlier;
    }

    Held* earlier = this;
    Held* later = this;
    const std::string* handler = nullptr;
    const rpc::Origin* origin = nullptr;
    Time noticed = kNever;  // Set by the next check, which spares each request a look at the clock.
  };

  explicit MessageWatch(rpc::Endpoint& endpoint);

  // All three must stay where they are until `held` is released.
  void Hold(Held& held, const std::string& handler, const rpc::Origin& origin) {
    held = {ends_.earlier, &ends_, &handler, &origin};
    ends_.earlier = ends_.earlier->later = &held;
  }

 private:
  void CheckSent();
  void CheckHeld();

  rpc::Endpoint& endpoint_;
  std::map<rpc::CallId, LongWait> sent_waits_;
  Held ends_;
  std::pair<uint64_t, rpc::CallId> oldest_held_;  // The sender's incarnation, and its call.
  std::optional<LongWait> held_wait_;
  rpc::Timer timer_;
};

}  // namespace gradwire::internal
