#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace gradwire::bench {

// What can be measured on this host. To add one, implement a Client and list it in AllSystems.
struct System {
  std::string name;
  std::vector<std::string> transports;  // Every system has "tcp".
  // Runs a trial in processes of its own, and returns whether it has written its figures.
  std::function<bool(const Trial&)> run;
  std::string missing;  // If it is not installed: what to do about that.
};

inline constexpr const char* kGradwire = "gradwire";
inline constexpr const char* kZeromq = "zeromq";
inline constexpr const char* kSocket = "socket";

// A system to whose value every other has a ratio.
struct Baseline {
  const char* system;
  const char* key;  // Of the ratio, among the figures.
};

inline constexpr std::array<Baseline, 2> kBaselines = {
    {{kZeromq, "ratio"}, {kSocket, "ratio_to_socket"}}};

System GradwireSystem();
System ZeromqSystem();
System SocketSystem();
// Those that are programs of their own, beside this one. `python` is an interpreter with PyTorch.
std::vector<System> PeerSystems(const std::string& python);

inline std::vector<System> AllSystems(const std::string& python) {
  std::vector<System> all = {GradwireSystem(), ZeromqSystem(), SocketSystem()};
  for (System& peer : PeerSystems(python)) all.push_back(std::move(peer));
  return all;
}

}  // namespace gradwire::bench
