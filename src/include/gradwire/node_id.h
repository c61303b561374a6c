#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

#include "gradwire/status.h"

namespace gradwire {

enum class Role : uint8_t { kScheduler = 0, kServer = 1, kWorker = 2 };

// "scheduler", "server" or "worker".
std::string_view ToString(Role role);

// A node's name in its job: `scheduler`, `server/0`, `worker/3`.
struct NodeId {
  Role role = Role::kScheduler;
  int rank = 0;

  static Result<NodeId> Parse(std::string_view name);
  std::string ToString() const;
  friend auto operator<=>(const NodeId&, const NodeId&) = default;
};

}  // namespace gradwire
