// What the scheduler must not forget, and its file.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

#include "cluster/view.h"

namespace gradwire::scheduler {

inline constexpr uint64_t kStateFormatVersion = 1;

struct Route {
  std::string address;
  NodeId owner;
};

// The answers that one node may still ask for again.
struct Answers {
  uint64_t watermark = 0;
  std::map<uint64_t, Result<Buffer>> by_call;
};

struct State {
  std::string Encode() const;
  // Refuses a damaged file, and one of a newer version.
  static Result<State> Decode(std::string_view file);

  uint64_t job = 0;
  cluster::View view;
  std::map<std::string, Buffer> metadata;
  std::map<std::string, Route> routes;
  std::map<NodeId, Answers> answers;
};

}  // namespace gradwire::scheduler
