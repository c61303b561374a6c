// The messages with which gradwire-bench measures a server. Stock servers answer them too.
#pragma once

#include <atomic>
#include <cstdint>
#include <ctime>
#include <string>
#include <vector>

#include "gradwire/node.h"

namespace gradwire::bench {

inline constexpr const char* kEchoProbe = "gradwire/echo";        // Answers with the payload.
inline constexpr const char* kSinkProbe = "gradwire/sink";        // With nothing.
inline constexpr const char* kSourceProbe = "gradwire/source";    // With kProbeBytes of zeros.
inline constexpr const char* kAddressProbe = "gradwire/address";  // With Node::address.
inline constexpr const char* kCpuProbe = "gradwire/cpu";          // With CpuShare, in decimal.
inline constexpr size_t kProbeBytes = 1 << 20;

// The workers and servers of this process that AnswerProbes has seen.
inline std::atomic<int> probed_nodes = 0;

// This process's CPU time in microseconds, divided so that a sum over nodes counts it once.
inline int64_t CpuShare() { return int64_t{std::clock()} / probed_nodes; }

inline void AnswerProbes(Node& node) {
  if (node.role() != Role::kScheduler) ++probed_nodes;
  if (node.role() != Role::kServer) return;
  node.Handle(kEchoProbe, [](const Request& request) { request.Reply(request.payload()); });
  node.Handle(kSinkProbe, [](const Request& request) { request.Reply(); });
  node.Handle(kSourceProbe, [zeros = Buffer()](const Request& request) mutable {
    if (zeros.empty()) zeros = Buffer::Adopt(std::vector<std::byte>(kProbeBytes));
    request.Reply(zeros);
  });
  node.Handle(kAddressProbe,
              [&node](const Request& request) { request.Reply(Buffer::Copy(node.address())); });
  node.Handle(kCpuProbe, [](const Request& request) {
    request.Reply(Buffer::Copy(std::to_string(CpuShare())));
  });
}

}  // namespace gradwire::bench
