#pragma once

#include <map>
#include <string>
#include <vector>

namespace gradwire::scheduler {

// The servers that should hold a partition, its primary first.
using Target = std::vector<int>;

// Changes as little of `targets` as it takes to give each `replicas` of `hosts` (server rank to
// host name), or all of them if there are fewer. Copies go to different hosts where there are some;
// beyond that, copies and primaries are spread evenly.
void Balance(const std::map<int, std::string>& hosts, int replicas, std::vector<Target>& targets);

}  // namespace gradwire::scheduler
