#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "sim/ledger.h"
#include "sim/plan.h"

namespace gradwire::sim {

// What the programs of one job share, and what outlasts their restarts.
struct Stage {
  Simulation& simulation;
  const Plan& plan;
  Ledger& ledger;
  const size_t epoch;  // The epoch that the job begins.
  // This is called whenever a worker uses a feature.
  std::function<void(const std::string& feature, int rank)> used;
  // Whether a fault has struck that may fail a save with this code.
  std::function<bool(Code)> excuses_save;
  Duration round_trip{};
  // These ranks have begun the rollback, and these are past it. A real program would note both
  // in a file.
  std::set<int> rolling_back;
  std::set<int> rolled_back;
  std::map<int, uint64_t> restarted_at;  // The step at which each rank last restarted.
};

// The documented loop: restore, train with saves and barriers, save. Every process of a worker runs
// it from the top, and writes all that it does in the ledger.
class Program {
 public:
  Program(Stage& stage, WorkerProcess& worker);

 private:
  Routine Run();
  Routine OpenTables();
  Routine Restore();
  Routine Meet();
  Routine RollBack();
  Routine Train();
  Routine PushExtra(Timeline::Part& part);
  Routine ReadMarks();
  Routine End();
  Routine Save(std::string folder, bool until_saved);
  Routine SaveInBackground();
  Routine AllGather(std::string value, CallSite site);
  bool SavesIncrementally() { return plan_.incremental && worker_.steps() % 5 != 0; }
  bool Unwitnessed() const;

  void PushCounts();
  void PushChurn();
  void Overwrite(size_t number);
  void PushGradient(bool dense);
  // Requires that the call fails only if the job is over.
  void Must(const Future& call);
  // As with Must, but the call may also report a failed step.
  void MayReportStep(const Future& call);
  void WatchSave(const Future& save);
  WorkerProcess::Impatience DrawImpatience(double odds);
  size_t epoch() const { return stage_.epoch + stage_.rolled_back.count(rank_); }
  Timeline& timeline() { return stage_.ledger.epoch(epoch()); }
  void Use(const std::string& feature) const { stage_.used(feature, rank_); }

  Stage& stage_;
  const Plan& plan_;
  Random& random_;
  WorkerProcess& worker_;
  const int rank_;
  std::vector<Future> background_saves_;
  // The numbers of some of this process's pushes, in the ledger.
  std::vector<size_t> overwritable_;
  const Routine run_;
};

}  // namespace gradwire::sim
