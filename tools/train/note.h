#pragma once

#include <poll.h>
#include <unistd.h>

#include <iostream>
#include <string>

namespace gradwire::train {

// Writes to standard error, unless that is full. A worker that blocked there would hold up the job.
inline void Note(const std::string& text) {
  pollfd stream{.fd = STDERR_FILENO, .events = POLLOUT};
  if (::poll(&stream, 1, /*timeout=*/200) > 0) std::cerr << text;
}

}  // namespace gradwire::train
