// The argument and the result of Node::WarmStart.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "gradwire/buffer.h"

namespace gradwire {

// By the name of an open table, the name of the saved table that it is to take.
using TableSources = std::map<std::string, std::string>;

struct WarmStarted {
  std::string checkpoint;  // The checkpoint's own folder.
  TableSources loaded;
  std::vector<std::string> with_state;  // Those of `loaded` that got their optimizer's state too.
  std::map<std::string, std::string> skipped;  // The other open tables, each with the reason.
  std::vector<std::string> unused;             // The saved tables that no table took.
  // The named parts of a saved worker's state, as in Restored. They are not set for this worker.
  std::map<std::string, Buffer> parts;
};

}  // namespace gradwire
