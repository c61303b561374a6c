#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace gradwire {

struct Cgroup {
  std::filesystem::path folder;
  bool version2 = false;
};

// This process's cgroups for a controller such as "cpu", and their parents: any may set a limit.
// `root` is put before every path.
std::vector<Cgroup> OwnCgroups(const std::string& controller, const std::string& root = {});

}  // namespace gradwire
