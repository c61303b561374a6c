#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <string>
#include <thread>

#include "base/world.h"
#include "net/network.h"
#include "node/fork_guard.h"
#include "rpc/driver.h"
#include "rpc/endpoint.h"

namespace gradwire::internal {

// Reads the secret and starts ZeroMQ.
Result<std::shared_ptr<net::Network>> NewNetwork(const Config& config, bool in_process = false);
// A server's table threads.
int LaneCount(const Config& config);

// Runs tasks in order, on a thread that starts with the first.
class BackgroundThread {
 public:
  ~BackgroundThread() { Join(); }
  void Add(Task task);
  // Waits for the task that is running, and drops the others, now and later.
  void Join();

 private:
  void Work();

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable changed_;
  std::deque<Task> tasks_;
  bool joining_ = false;
  std::thread thread_;
};

// The real World of one node, or of an operator's connection.
struct Context {
  Context(Config settings, std::string name, std::shared_ptr<net::Network> shared_network);

  const Config config;
  ForkGuard fork;
  std::shared_ptr<net::Network> network;
  rpc::Identity identity;
  const SystemClock system_clock;
  const RunningClock clock;  // Every deadline of the node is on this one.
  const std::unique_ptr<Disk> disk = NewSystemDisk();
  const std::unique_ptr<Memory> memory = NewSystemMemory();
  Logger log;
  DiskWatch disk_watch{clock, log, config.heartbeat_timeout};
  Stats stats;
  BackgroundThread background;
  World world;
};

// A loop with its endpoint and its thread.
struct LoopThread {
  static Result<std::unique_ptr<LoopThread>> Create(Context& context);
  LoopThread(Context& context, std::unique_ptr<net::Transport> transport)
      : loop(context.clock, std::move(transport)),
        endpoint(loop, context.world, context.identity),
        driver(loop),
        fork(context.fork) {}

  // Returns the port.
  Result<uint16_t> Listen(const Address& address, net::Audience audience) {
    return driver.Run([&] { return loop.transport().Listen(address, audience); });
  }

  rpc::Loop loop;
  rpc::Endpoint endpoint;
  rpc::Driver driver;
  const ForkGuard& fork;
};

}  // namespace gradwire::internal
