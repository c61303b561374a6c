#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>

namespace gradwire {

// The place in a program from which it meets the other workers. A restarted worker runs its program
// from the top, and this tells a meeting in its loop from one of the same name before the loop. The
// default is the calling line, so only a function that meets for several callers needs to pass one.
class CallSite {
 public:
  CallSite(std::source_location line);
  // Any text that is the same in every worker.
  explicit CallSite(std::string_view text);

  uint64_t id() const { return id_; }

 private:
  uint64_t id_;
};

}  // namespace gradwire
