#pragma once

#include <map>
#include <set>
#include <string>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Serves the job's metadata, and the routes from actors' names to their addresses.
class Directory {
 public:
  explicit Directory(Journal& journal);

  // Without `item.replace`, an existing value is kept, and the answer is the resulting value.
  void PutMetadata(const Inquiry& call, const fb::ItemT& item);
  void GetMetadata(const Inquiry& call, const fb::ItemT& item);
  void DeleteMetadata(const Inquiry& call, const fb::ItemT& item);
  void RegisterRoute(const Inquiry& call, const fb::ItemT& item);
  // Holds the call until the route appears.
  void LookupRoute(const Inquiry& call, const fb::ItemT& item);
  void DeleteRoute(const Inquiry& call, const fb::ItemT& item);

  void DropRoutesOf(NodeId node);
  // Tells the callers of look-ups that were received before `time` to ask again.
  void ReleaseHeld(Time time);

 private:
  Buffer Describe(const Route& route) const;
  Status Resize(size_t before, size_t after);  // Updates bytes_, unless it would pass its limit.
  void EraseRoute(std::map<std::string, Route>::iterator route);

  Journal& journal_;
  State& state_;
  size_t bytes_ = 0;  // The size of all entries, as counted against limits::kDirectoryBytes.
  std::set<std::pair<NodeId, std::string>> by_owner_;  // The owner and name of every route.
  std::multimap<std::string, Inquiry> lookups_;  // The held look-ups, by the name that they await.
};

}  // namespace gradwire::scheduler
