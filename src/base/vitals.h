#pragma once

#include "base/world.h"

namespace gradwire {

// Logs what befalls a node's process, which no peer can see: a pause, a lack of memory and a slow
// disk. A scheduler also logs that it is alive, so that a reader can tell when the job has
// vanished.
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
  Duration skipped_;  // As of the last check.
  Time alive_due_;
  bool memory_low_ = false;
};

}  // namespace gradwire
