// What can be done to a simulated job, and what `why` must then say.
#pragma once

#include <functional>
#include <optional>
#include <set>
#include <span>
#include <string>

#include "why/logged_job.h"

namespace gradwire::sim {

// A root cause is right if it has one of these kinds, and one of these nodes if there are any.
struct Truth {
  std::set<std::string> kinds;
  std::set<NodeId> nodes;
};

// `strike` does nothing, and returns no Truth, if the job's settings would survive the fault.
struct FatalFault {
  const char* name;
  std::optional<Truth> (*strike)(LoggedJob&);
};
std::span<const FatalFault> FatalFaults();

// `strike` returns once the fault is over. It does nothing, and returns false, if the job's
// settings would not survive the fault.
struct PassingFault {
  const char* name;
  bool (*strike)(LoggedJob&);
};
std::span<const PassingFault> PassingFaults();

}  // namespace gradwire::sim
