// Inside the trainer a failure is a gradwire::Error, as Result::value() throws. Train catches it.
#pragma once

#include <sstream>

#include "gradwire/status.h"

namespace gradwire::train {

inline void OrThrow(const Status& status) {
  if (!status.ok()) throw Error(status);
}

template <typename... Parts>
[[noreturn]] void Refuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Error({Code::kInvalidArgument, message.str()});
}

}  // namespace gradwire::train
