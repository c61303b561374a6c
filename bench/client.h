#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "bench/timing.h"
#include "bench/trial.h"
#include "gradwire/buffer.h"

namespace gradwire::bench {

// A worker's end of a system. A trial uses only the calls of its service. Every call but StartEcho
// waits for the server's answer, and a failure is an exception.
class Client {
 public:
  virtual ~Client() = default;

  // At most EchoWindow of the trial's size may be unfinished.
  virtual void StartEcho(const Buffer& payload) = 0;
  // The answer to the oldest, valid until the next call.
  virtual std::span<const std::byte> FinishEcho() = 0;

  virtual void PushDense(const Buffer& values) = 0;
  virtual void PullDense(std::span<float> out) = 0;

  // A push creates missing rows, from zeros. Only rows that were pushed are pulled.
  virtual void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) = 0;
  virtual void PullRows(std::span<const uint64_t> keys, std::span<float> out) = 0;

  // A system with several workers overrides these. Gather waits for all, and returns their numbers
  // by rank.
  virtual int rank() const { return 0; }
  virtual std::vector<std::vector<double>> Gather(const std::vector<double>& own) { return {own}; }

  // Summed over the workers, this is the CPU time so far of every worker and server.
  virtual double CpuSeconds(const Trial& trial) {
    double seconds = CpuSecondsOf(0);
    for (const pid_t server : trial.server_pids) seconds += rank() == 0 ? CpuSecondsOf(server) : 0;
    return seconds;
  }
};

}  // namespace gradwire::bench
