#pragma once

#include <map>
#include <optional>
#include <string>

#include "scheduler/liveness.h"
#include "scheduler/meetings.h"

namespace gradwire::scheduler {

// Finds a circle of nodes that wait for each other with no time limit, at meetings or in table
// calls that need another worker's step. A node that computes, however slowly, is in no circle.
class DeadlockDetector {
 public:
  struct Circle {
    NodeId first;
    std::string description;  // Who waits for whom and in what, and how to avoid that.
  };

  DeadlockDetector(const cluster::View& view, const Meetings& meetings, const Liveness& liveness)
      : view_(view), meetings_(meetings), liveness_(liveness) {}

  // Call periodically. Returns a circle whose nodes have all been in the same waits for `patience`.
  std::optional<Circle> Find(Time now, Duration patience);

 private:
  const cluster::View& view_;
  const Meetings& meetings_;
  const Liveness& liveness_;
  // For each waiting node: a text that identifies its wait, and when that wait was first seen.
  std::map<NodeId, std::pair<std::string, Time>> waiting_;
};

}  // namespace gradwire::scheduler
