// A check of the simulator that fails throws a Violation.
#pragma once

#include <stdexcept>

#include "base/text.h"

namespace gradwire::sim {

struct Violation : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <typename... Parts>
void Require(bool holds, const Parts&... parts) {
  if (!holds) throw Violation(StrCat(parts...));
}

}  // namespace gradwire::sim
