#pragma once

#include <sys/types.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gradwire::bench {

inline constexpr size_t kEchoBytes = 64;
inline constexpr size_t kEchoesInFlight = 256;
inline constexpr size_t kRowFloats = 16;
inline constexpr size_t kRowsPerStep = 4096;
// A power of two, so that the checks can compare floats exactly.
inline constexpr float kSgdRate = 0.5F;

// What the servers of a trial provide.
enum class Service : uint8_t {
  kEcho,
  kDense,   // `size` floats, to which a push is added.
  kSparse,  // Up to `size` rows of kRowFloats, on which a push is an SGD step.
};

// One measurement of one system, with processes of its own.
struct Trial {
  Service service = Service::kEcho;
  size_t size = 0;
  double seconds = 0;
  std::string transport;
  int replicas = 1;  // And as many servers.

  int port = 0;                // Free on loopback.
  std::string folder;          // Empty at the start, and removed at the end.
  std::vector<pid_t> servers;  // By rank. Only the worker sees them all.
};

// "value" is the workload's result. Any others are reported beside it.
using Figures = std::map<std::string, double>;

// The finalizer of SplitMix64: distinct numbers give distinct, random-looking keys.
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace gradwire::bench
