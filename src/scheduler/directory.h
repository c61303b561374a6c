#pragma once

#include <map>
#include <set>
#include <string>

#include "scheduler/journal.h"

namespace gradwire::scheduler {

// Metadata and routes.
class Directory {
 public:
  explicit Directory(Journal& journal);

  // Without `replace`, answers with the value that the key has afterwards.
  void PutMetadata(const Inquiry& call, const fb::ItemT& item);
  void GetMetadata(const Inquiry& call, const fb::ItemT& item);
  void DeleteMetadata(const Inquiry& call, const fb::ItemT& item);
  void RegisterRoute(const Inquiry& call, const fb::ItemT& item);
  // Holds the call until the route appears.
  void LookupRoute(const Inquiry& call, const fb::ItemT& item);
  void DeleteRoute(const Inquiry& call, const fb::ItemT& item);

  void DropRoutesOf(NodeId node);
  // Tells look-ups received before `time` to ask again.
  void ReleaseHeld(Time time);

 private:
  Buffer Describe(const Route& route) const;
  Status Resize(size_t before, size_t after);
  void EraseRoute(std::map<std::string, Route>::iterator route);

  Journal& journal_;
  State& state_;
  size_t bytes_ = 0;
  std::set<std::pair<NodeId, std::string>> by_owner_;
  std::multimap<std::string, Inquiry> lookups_;
};

}  // namespace gradwire::scheduler
