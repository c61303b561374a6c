#pragma once

#include <map>
#include <optional>

#include "scheduler/journal.h"
#include "scheduler/liveness.h"

namespace gradwire::scheduler {

// Answers the Watch calls of a launcher's tasks that have lost a process. A launcher kills every
// task when one fails, so such a task delays its own exit until it has heard how the job ends.
class Observers {
 public:
  Observers(const Config& config, Journal& journal, const Liveness& liveness)
      : config_(config), journal_(journal), liveness_(liveness) {}

  void Add(const Inquiry& call, const fb::TaskLossT& loss);
  // Answers each observer whose outcome is known.
  void Review();
  // Tells observers whose call came before `due` to ask again, and forgets those that have gone.
  void Tick(Time now, Time due);
  // The scheduler does not exit until this is true.
  bool empty() const { return observers_.empty(); }

 private:
  // What the job knows of a node that a task has lost. For several nodes, the lowest value counts.
  enum class Verdict : uint8_t {
    kUnrelated,  // The job has no such node on that host, or the node is still alive.
    kPending,    // The job has not noticed a death, but has not heard from the node since.
    kDeparted,   // The node had left or finished, so the failure is the program's own.
    kLost,       // The job has noticed the death.
  };
  struct Observer {
    fb::TaskLossT loss;
    Time since;  // When the task first reported these nodes.
    Time heard;  // When the task last called.
    std::optional<Inquiry> held;
    Verdict verdict = Verdict::kPending;
  };

  Verdict Judge(const Observer& observer, const std::string& node) const;
  std::optional<fb::TaskOutcome> AnswerFor(Observer& observer) const;

  const Config& config_;
  Journal& journal_;
  const Liveness& liveness_;
  std::map<uint64_t, Observer> observers_;  // By the caller's incarnation.
};

}  // namespace gradwire::scheduler
