#pragma once

#include <sys/types.h>

#include <algorithm>
#include <compare>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace gradwire::bench {

inline constexpr size_t kEchoBytes = 64;
inline constexpr size_t kEchoesInFlight = 256;
inline constexpr size_t kRowFloats = 16;
inline constexpr size_t kRowsPerStep = 4096;
// The most rows of one push. Only the filling of a table has more than kRowsPerStep.
inline constexpr size_t kRowsPerFill = 4 * kRowsPerStep;
// A power of two, so that the checks can compare floats exactly.
inline constexpr float kSgdRate = 0.5F;

// How many echoes `rate` keeps in flight. Large ones are fewer, to bound their memory.
constexpr size_t EchoWindow(size_t bytes) {
  return std::clamp<size_t>((16 << 20) / bytes, 2, kEchoesInFlight);
}

// What the servers of a trial provide.
enum class Service : uint8_t {
  kEcho,    // Of `size` bytes.
  kDense,   // `size` bytes of floats, to which a push is added.
  kSparse,  // Up to `size` rows of the Setup's kind.
};

// The sparse table. Only Gradwire has any other than the default.
struct RowKind {
  uint32_t dim = kRowFloats;
  std::string optimizer = "sgd";
  std::string storage = "float32";

  friend auto operator<=>(const RowKind&, const RowKind&) = default;
};

// Who does the work. Only Gradwire varies what follows the transport.
struct Setup {
  std::string system;
  std::string transport;
  int workers = 1;
  int servers = 1;
  int lanes = 0;  // 0: Gradwire's default.
  int replicas = 1;
  bool encrypt = false;
  RowKind rows;

  friend auto operator<=>(const Setup&, const Setup&) = default;
};

// One measurement of one system.
struct Trial {
  std::string workload;
  Service service = Service::kEcho;
  size_t size = 0;
  double zipf = 0;  // The exponent of the rows' popularity. 0 is uniform.
  double seconds = 0;
  Setup setup;

  // These are for a trial with processes of its own.
  int port = 0;                    // Free on loopback.
  std::string folder;              // Empty at the start, and removed at the end.
  std::vector<pid_t> server_pids;  // By rank, then any spare. Only the workers see them all.
};

// In a workload that changes the servers, one more waits to join until this file exists.
inline std::string SpareFile(const Trial& trial) { return trial.folder + "/scale-up"; }

// How a trial reaches a peer's program.
std::string ToJson(const Trial& trial);
Trial TrialFromJson(const std::string& text);

// "value" is the workload's result. Any others are reported beside it.
using Figures = std::map<std::string, double>;

// How they come back from a worker's process: as figures.json in the trial's folder.
void WriteFigures(const Trial& trial, const Figures& figures);
Figures ReadFigures(const Trial& trial);

// The finalizer of SplitMix64: distinct numbers give distinct, random-looking keys.
constexpr uint64_t Scramble(uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

}  // namespace gradwire::bench
