#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "sim/tables.h"

namespace gradwire::sim {

inline constexpr Duration kHeartbeatTimeout = std::chrono::milliseconds(400);
inline constexpr Duration kLostTimeout = std::chrono::seconds(10);
// The programs save and restore in this folder, and the scheduler saves there too.
inline constexpr const char* kCheckpoints = "/checkpoints";

// One job of a seed: its settings, and the program that all its workers run.
struct Plan {
  // The place in the training loop that has the saves and barriers.
  enum class Place : uint8_t { kNowhere, kTop, kBottom };
  enum class Ending : uint8_t {
    kFinish,
    kSave,  // No worker is more than a step ahead.
    kAlignAndSave,
    kCircle,  // The workers' steps are far apart, and they save with no Align.
  };
  // The workers save at one step, and go back to that when they reach another.
  struct Rollback {
    std::string folder;
    uint64_t to;
    uint64_t from;
  };

  // A worker that joins takes as many steps as worker/0.
  uint64_t LastStep(int rank) const { return last_steps[rank < std::ssize(last_steps) ? rank : 0]; }
  // Whether a meeting that is held every `every` steps is due once a worker has ended `steps`.
  bool Due(uint64_t every, uint64_t steps) const;
  // Whether a worker that comes in mid-run can tell where the others are in the program.
  bool admits_workers() const;
  std::vector<std::string> Features() const;

  Config config;
  Tables tables;
  uint64_t first_step = 0;  // The step of the checkpoint that the job continues.
  std::vector<uint64_t> last_steps;
  bool restores = false;
  bool opens_first = false;
  bool greets = false;  // The program begins with an all-gather.
  Place place = Place::kNowhere;
  uint64_t save_every = 0;  // 0 means never.
  uint64_t meet_every = 0;
  bool background = false;   // The loop saves in the background.
  bool incremental = false;  // Most of the program's saves are incremental.
  bool gathers = false;      // The loop's meetings are all-gathers, and not barriers.
  bool fumbles = false;      // Some synchronous pushes fail.
  int readers = 0;           // This many readers come, hang and die meanwhile.
  std::optional<uint64_t> flood_step;
  std::optional<uint64_t> slow_step;  // In this step, worker/0 outlasts lost_timeout.
  std::optional<Rollback> rollback;
  Ending ending = Ending::kFinish;
};

// The jobs of a seed have the same tables.
Tables DrawTables(Random& random);
// `continued` is the step of the checkpoint that the job restores, if there is one.
Plan DrawPlan(Random& random, const Tables& tables, std::optional<uint64_t> continued);

}  // namespace gradwire::sim
