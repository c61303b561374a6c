// What the logs say happened to a job, before any judgement.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/log/log_folder.h"

namespace gradwire::logs {

inline constexpr Micros kNotYet = std::numeric_limits<Micros>::max();

// The nodes that a `for` field names, as in "worker/1,worker/2" or "the disk of server/0".
std::vector<std::string> NodesIn(std::string_view whom);

// An event that is kept.
struct Fact {
  explicit Fact(const Event& event)
      : time(event.time), node(event.node), name(event.name), line(event.ToString()) {}
  std::string operator[](std::string_view key) const { return Event::Parse(line)->Text(key); }
  Micros Length(std::string_view key) const { return Event::Parse(line)->Length(key); }

  Micros time;
  std::string node;
  std::string name;
  std::string line;
};
using MaybeFact = std::optional<Fact>;

struct Wait {
  explicit Wait(const Event& event);

  Fact fact;  // Its latest line.
  std::string what;
  std::string name;
  std::string whom;
  Micros since;
  Micros ended = kNotYet;
  bool gave_up = false;
};

// Of the latest process that had the node's name.
struct NodeStory {
  // As the reader finds it, if it is on the reader's host.
  enum class Process : uint8_t { kUnknown, kRunning, kStopped, kGone };

  MaybeFact start;
  bool has_log = false;
  bool joined = false;
  Micros last_line = 0;  // But for a signal's, which even a hung process writes.
  bool finished = false;
  bool ended_well = false;
  MaybeFact exit;            // Its own word on why it stopped: abort or node_failed.
  MaybeFact lost_scheduler;  // Unless it is back.
  MaybeFact silence;         // The scheduler's word, as are the next two.
  MaybeFact death;
  MaybeFact unreachable;
  std::map<std::string, Wait> waits;  // Those that are open, or may bear on a failure.
  MaybeFact signal;
  MaybeFact low_memory;  // Unless it has been freed since.
  MaybeFact slow_disk;   // The latest, and when that work was done.
  Micros disk_done = kNotYet;
  std::vector<Fact> pauses;  // The latest few.
  Process process = Process::kUnknown;
};

// The latest run in a folder.
struct Story {
  static Result<Story> Read(const LogFolder& folder);

  // When things stopped for a node, or kNotYet.
  Micros EndOf(const NodeStory& node) const;
  // The waits that it was in by then, or had lately given up.
  std::vector<const Wait*> StandingWaits(const NodeStory& node) const;

  std::map<std::string, NodeStory, ByNode> nodes;
  MaybeFact scheduler_start;
  MaybeFact failure;  // job_failed.
  bool started = false;
  bool ended = false;
  bool finished = false;  // It has ended well.
  Micros last_time = 0;
  MaybeFact alive;                       // The scheduler's last promise to write again.
  Micros now = 0;                        // When the logs were read, if that is known.
  Micros last_save = 0;                  // When the last checkpoint was committed.
  MaybeFact failed_step;                 // The first that a table could not apply.
  std::map<std::string, Fact> refusals;  // The first refused write of each code.
  std::vector<Fact> failed_saves;        // Since the last checkpoint.
  std::vector<Fact> mended;              // The first faults that were later put right.
};

}  // namespace gradwire::logs
