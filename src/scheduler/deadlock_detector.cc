#include "scheduler/deadlock_detector.h"

#include <algorithm>
#include <set>

namespace gradwire::scheduler {
namespace {

struct Stuck {
  std::string where;
  std::string identity;             // Differs between any two waits of one node.
  const std::vector<NodeId>* whom;  // The nodes that this node waits for.
  bool for_steps;                   // The wait is in a table call, for another worker's step.
};

std::string PlaceOf(const fb::ArrivalT& arrival) {
  if (arrival.purpose == fb::Purpose::Barrier) return "at the barrier " + Quote(arrival.name);
  const bool merges = arrival.purpose == fb::Purpose::Merge;
  return StrCat("in ", merges ? "MergeGroups" : fb::EnumNamePurpose(arrival.purpose));
}

// Drops each node that waits for no stuck node, and follows the others' waits until a node recurs.
std::vector<NodeId> CircleAmong(std::map<NodeId, Stuck>& stuck) {
  const auto next_of = [&](const Stuck& wait) {
    return std::ranges::find_if(*wait.whom, [&](NodeId id) { return stuck.contains(id); });
  };
  while (std::erase_if(stuck, [&](const auto& entry) {
           return next_of(entry.second) == entry.second.whom->end();
         }) > 0) {
  }
  if (stuck.empty()) return {};
  std::vector<NodeId> path;
  std::set<NodeId> seen;
  NodeId id = stuck.begin()->first;
  for (; seen.insert(id).second; id = *next_of(stuck.at(id))) path.push_back(id);
  return {std::ranges::find(path, id), path.end()};
}

}  // namespace

std::optional<DeadlockDetector::Circle> DeadlockDetector::Find(Time now, Duration patience) {
  std::map<NodeId, Stuck> stuck;
  std::map<NodeId, std::vector<NodeId>> blockers;
  for (const auto& [id, rank] : liveness_.blocked()) {
    const uint64_t step = liveness_.StepOf(id);
    blockers[id] = {{Role::kWorker, rank}};
    stuck[id] = {StrCat("in a table call of step ", step), StrCat(step), &blockers[id], true};
  }
  const Meetings::Waits meetings = meetings_.CurrentWaits();
  for (const Meetings::Wait& wait : meetings.waits) {
    const uint64_t step = liveness_.StepOf(wait.node);
    stuck[wait.node] = {StrCat(PlaceOf(*wait.arrival), " at step ", wait.arrival->step),
                        StrCat(step, "/", wait.call), &meetings.absent[wait.meeting], false};
  }
  std::erase_if(stuck, [this](const auto& entry) { return view_.members.at(entry.first).silent; });

  std::map<NodeId, std::pair<std::string, Time>> waiting;
  for (const auto& [id, wait] : stuck) {
    const auto before = waiting_.find(id);
    const bool same = before != waiting_.end() && before->second.first == wait.identity;
    waiting[id] = {wait.identity, same ? before->second.second : now};
  }
  waiting_ = std::move(waiting);
  std::erase_if(
      stuck, [&](const auto& entry) { return now - waiting_.at(entry.first).second < patience; });

  const std::vector<NodeId> circle = CircleAmong(stuck);
  if (circle.empty()) return {};
  std::vector<std::string> links;
  bool for_steps = false;
  for (size_t i = 0; i < circle.size(); ++i) {
    const Stuck& wait = stuck.at(circle[i]);
    for_steps |= wait.for_steps;
    links.push_back(
        StrCat(" ", circle[i], " waits ", wait.where, " for ", circle[(i + 1) % circle.size()]));
  }
  return Circle{
      circle[0],
      StrCat("nodes have waited for each other for ", FormatDuration(patience), ":", Join(links, 8),
             for_steps ? "; where workers take different numbers of steps, have them all "
                         "call Align (job.align() in Python) before they meet"
                       : "; have them all make these calls, in the same order")};
}

}  // namespace gradwire::scheduler
