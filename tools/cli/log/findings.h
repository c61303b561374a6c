// The steps from a Story to its causes. docs/debugging.md lists the kinds.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cli/log/story.h"

namespace gradwire::logs {

struct Finding {
  // A finding is a cause only if there is none of a weightier sort.
  enum class Sort : uint8_t {
    kFault,  // Something broke, or waits go round in a circle.
    kStall,  // A chain of waits ends at a node that may be merely slow.
    kExit,   // A node stopped, perhaps for one of the above.
  };

  Sort sort;
  Micros since;
  std::string node;
  std::string kind;
  std::string message;
  std::string advice;
  std::vector<Fact> evidence;
};

// faults.cc

// Why a node is out of the job, unless it only followed the job's end.
std::optional<Finding> TroubleOf(const Story& story, const std::string& name);
// Refused writes and failed saves.
std::vector<Finding> DataFaults(const Story& story);
// The word of the job's end, for when nothing else explains it.
std::optional<Finding> LastWord(const Story& story);

// wait_chains.cc

struct ChainEnds {
  std::vector<Finding> findings;
  std::set<std::string> troubled;  // The nodes in trouble that others wait for.
};
ChainEnds FollowWaits(const Story& story);
// Such as: waits for worker/1 (barrier "epoch")
std::string Describe(const Wait& wait);

// diagnosis.cc

struct Diagnosis {
  explicit Diagnosis(const Story& story);

  std::vector<Finding> causes;                                    // The root first.
  std::vector<std::pair<std::string, std::string>> consequences;  // A node, and what befell it.
  std::vector<std::string> survived;
};

}  // namespace gradwire::logs
