#pragma once

#include <map>
#include <string>
#include <vector>

namespace gradwire::scheduler {

// The servers that should hold a partition, its primary first.
using Target = std::vector<int>;

// Changes `targets` as little as it can, so that each names `replicas` servers, or all if there are
// fewer. `hosts` maps the rank of each usable server to its host. The copies of a partition go to
// different hosts where possible. Within that rule, copies and primaries are spread evenly.
void Balance(const std::map<int, std::string>& hosts, int replicas, std::vector<Target>& targets);

}  // namespace gradwire::scheduler
