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

// host_faults.cc

// What befell a process or its host, if that is behind `symptom`. Otherwise, the symptom itself.
Finding CauseBehind(const Story& story, Finding symptom);
// Whether a pause or its disk kept the node from its work at that time.
bool HeldUpAt(const NodeStory& node, Micros time);
// Disks that are stuck, even if only the saves on an interval wait for them.
std::vector<Finding> StuckDisks(const Story& story);
// A signal that one node got, which has ended it or the job.
Finding SignalTo(const std::string& name, const Fact& signal);
// The signal that has ended the whole job, if one has.
std::optional<Finding> JobSignal(const Story& story);
// That the job's processes are all gone or all stopped, though it has not ended.
std::optional<Finding> Absence(const Story& story);
Finding Vanished(const std::string& node, Micros time, const std::string& sign, Fact evidence);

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
