#pragma once

#include <map>
#include <optional>
#include <string>

#include "rpc/endpoint.h"

namespace gradwire::internal {

// Logs users' messages that go unanswered for long: those sent from this loop, and those that its
// handlers hold. The loop owns it.
class MessageWatch {
 public:
  // A link inside each request that a handler holds. The links form a ring, in order of arrival.
  struct Held {
    void Release() const {
      earlier->later = later;
      later->earlier = earlier;
    }

    Held* earlier = this;
    Held* later = this;
    const std::string* handler = nullptr;
    const rpc::Origin* origin = nullptr;
    Time noticed = kNever;  // The next check sets this, so that no request reads the clock.
  };

  explicit MessageWatch(rpc::Endpoint& endpoint);

  // The three arguments must stay where they are until `held` is released.
  void Hold(Held& held, const std::string& handler, const rpc::Origin& origin) {
    held = {ends_.earlier, &ends_, &handler, &origin};
    ends_.earlier = ends_.earlier->later = &held;
  }

 private:
  void CheckSent();
  void CheckHeld();

  rpc::Endpoint& endpoint_;
  std::map<rpc::CallId, LongWait> sent_waits_;
  Held ends_;  // The ring's anchor. Its `later` is the oldest request.
  std::pair<uint64_t, rpc::CallId> oldest_held_;  // The sender's incarnation, and its call.
  std::optional<LongWait> held_wait_;
  rpc::Timer timer_;
};

}  // namespace gradwire::internal
