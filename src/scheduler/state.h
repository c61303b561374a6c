// What the scheduler must not forget, and the bytes of its file.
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
  // The node has said that it will not repeat this call.
  bool Closed(uint64_t call) const { return call < watermark && !open.contains(call); }
  // Takes the node's word on that, which may be older than what is known.
  void Trim(const fb::CallHeadT& head);

  uint64_t watermark = 0;
  std::map<uint64_t, Result<Buffer>> by_call;
  std::set<uint64_t> open;
};

// The parts of the state that have changed.
struct Edits {
  uint64_t since = 0;  // A version of the view.
  std::vector<NodeId> members;
  std::set<std::string> metadata;
  std::set<std::string> routes;
  std::set<NodeId> answers;
  std::set<uint64_t> meetings;
  bool course = false;
};

struct State {
  // A whole file.
  std::string Encode() const;
  // What to append to a file that lacks only `edits`.
  std::string Encode(const Edits& edits) const;
  // Refuses a damaged file, and one of a newer version. A last append that is not whole is one that
  // a crash cut short, and that nobody has heard of.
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
