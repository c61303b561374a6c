#pragma once

#include "base/world.h"

namespace gradwire {

// Logs the troubles of a node's process that no peer can see: a pause, low memory and a slow disk.
// A scheduler also logs that it is alive, so that a reader can tell when the job vanished.
class Vitals {
 public:
  static constexpr Duration kCheckInterval = std::chrono::milliseconds(500);
  static constexpr Duration kAliveInterval = std::chrono::seconds(30);

  Vitals(World& world, Role role);

  // Call it every kCheckInterval, and as the node ends.
  void Check();

 private:
  void CheckMemory();

  World& world_;
  Duration skipped_;  // The clock's skipped() at the last check.
  Time alive_due_;
  bool memory_low_ = false;
};

}  // namespace gradwire
