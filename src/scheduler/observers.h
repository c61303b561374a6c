#pragma once

#include <map>
#include <optional>

#include "scheduler/journal.h"
#include "scheduler/liveness.h"

namespace gradwire::scheduler {

// The launcher's tasks that have lost a process. A launcher kills every task when one fails, so
// each keeps its failure to itself until it has heard how the job ends.
class Observers {
 public:
  Observers(const Config& config, Journal& journal, const Liveness& liveness)
      : config_(config), journal_(journal), liveness_(liveness) {}

  void Add(const Inquiry& call, const fb::TaskLossT& loss);
  // Answers those that can be answered.
  void Review();
  // Has those whose call came before `due` ask again, and forgets those that have stopped asking.
  void Tick(Time now, Time due);
  // The scheduler stays until then.
  bool empty() const { return observers_.empty(); }

 private:
  // What the job knows of the nodes that a task has lost. Of several, the first of these counts.
  enum class Verdict : uint8_t {
    kStranger,  // It has no such node, or that node is alive: the process never was one.
    kPending,
    kDeparted,  // It had left or finished, so its failure is the program's own.
    kLost,
  };
  struct Observer {
    fb::TaskLossT loss;
    Time since;
    Time heard;
    std::optional<Inquiry> held;
    Verdict verdict = Verdict::kPending;
  };

  Verdict Judge(const Observer& observer, const std::string& node) const;
  std::optional<fb::TaskOutcome> AnswerFor(Observer& observer) const;

  const Config& config_;
  Journal& journal_;
  const Liveness& liveness_;
  std::map<uint64_t, Observer> observers_;  // By incarnation.
};

}  // namespace gradwire::scheduler
