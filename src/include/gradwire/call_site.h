#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>

namespace gradwire {

// The place in a program from which a worker meets the others, as at a barrier. A restarted worker
// runs its program from the top, and the site tells a meeting in its loop from one of the same name
// before the loop. The default is the calling line; only a wrapper needs to pass its caller's site.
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
