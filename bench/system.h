// What a system implements to be measured. To add one, list it in AllSystems.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "bench/trial.h"
#include "gradwire/buffer.h"

namespace gradwire::bench {

// The worker's end. A trial uses only the calls of its service. Every call but StartEcho waits for
// the server's answer, and a failure is an exception.
class Client {
 public:
  virtual ~Client() = default;

  // At most kEchoesInFlight may be unfinished.
  virtual void StartEcho(const Buffer& payload) = 0;
  // The answer to the oldest, valid until the next call.
  virtual std::span<const std::byte> FinishEcho() = 0;

  virtual void PushDense(const Buffer& values) = 0;
  virtual void PullDense(std::span<float> out) = 0;

  // A push creates missing rows, from zeros. Only rows that were pushed are pulled.
  virtual void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) = 0;
  virtual void PullRows(std::span<const uint64_t> keys, std::span<float> out) = 0;

  // The last call of a trial that went well.
  virtual void Close() {}
};

struct System {
  std::string name;
  std::vector<std::string> transports;
  bool replicates = false;
  // Serves in a process of its own, until that is killed.
  void (*serve)(const Trial& trial, int rank) = nullptr;
  // The servers may still be starting.
  std::unique_ptr<Client> (*connect)(const Trial& trial) = nullptr;
};

System GradwireSystem();
// Every ratio is to this one, over TCP.
System ZeromqSystem();

inline std::vector<System> AllSystems() { return {GradwireSystem(), ZeromqSystem()}; }

}  // namespace gradwire::bench
