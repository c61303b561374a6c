// The state that survives a restart of the scheduler, and its encoding in the state file.
#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "cluster/view.h"

namespace gradwire::scheduler {

inline constexpr uint64_t kStateFormatVersion = 2;

struct Route {
  std::string address;
  NodeId owner;
};

// The answers that one node may still ask for again.
struct Answers {
  // Whether the node has said that it will not repeat this call.
  bool Closed(uint64_t call) const { return call < watermark && !open.contains(call); }
  // Forgets the answers to the calls that `head` closes. Heads may arrive out of order.
  void Trim(const fb::CallHeadT& head);

  uint64_t watermark = 0;  // Calls below this are closed, except those in `open`. It never falls.
  std::map<uint64_t, Result<Buffer>> by_call;
  std::set<uint64_t> open;
};

// The parts of the state that have changed.
struct Edits {
  uint64_t since = 0;  // Placements and events newer than this version have changed.
  std::vector<NodeId> members;
  std::set<std::string> metadata;
  std::set<std::string> routes;
  std::set<NodeId> answers;
  std::set<uint64_t> meetings;
  bool course = false;
};

struct State {
  // Returns the bytes of a whole state file.
  std::string Encode() const;
  // Returns the record to append to a file that lacks only `edits`.
  std::string Encode(const Edits& edits) const;
  // Refuses a file that is damaged or of a newer version. An incomplete last append is ignored: a
  // crash cut it short, so no node has been told of its changes.
  static Result<State> Decode(std::string_view file);

  uint64_t job = 0;
  cluster::View view;
  std::map<std::string, Buffer> metadata;
  std::map<std::string, Route> routes;
  std::map<NodeId, Answers> answers;
  fb::CourseT course;
  std::map<uint64_t, fb::PassedMeetingT> meetings;  // By number.
};

}  // namespace gradwire::scheduler
