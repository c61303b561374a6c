// What befalls a process from outside: a lack of memory, a slow disk, a pause, a signal or a kill.
#include <algorithm>

#include "base/text.h"
#include "cli/log/findings.h"

namespace gradwire::logs {
namespace {

using Process = NodeStory::Process;

// Processes that are signalled together write their lines this close to each other.
constexpr Micros kSameSignal = 2 * kSecond;

bool IsOneOf(std::string_view kind, std::initializer_list<std::string_view> kinds) {
  return std::ranges::count(kinds, kind) > 0;
}

// The symptom's lines still show what came of it.
Finding Replace(Finding symptom, const Fact& fact, std::string kind, std::string message,
                std::string advice) {
  symptom.evidence.insert(symptom.evidence.begin(), fact);
  return {symptom.sort,
          symptom.since,
          fact.node,
          std::move(kind),
          std::move(message),
          std::move(advice),
          std::move(symptom.evidence)};
}

// Whether its disk was overdue at some time after `since`.
bool DiskSlowAfter(const NodeStory& node, Micros since) {
  return node.slow_disk && node.disk_done > since;
}

Finding BlameDisk(const Finding& symptom, const Fact& fact) {
  return Replace(symptom, fact, "disk_slow",
                 StrCat("the disk of ", fact.node, " is slow or hung: its work on ", fact["path"],
                        " had lasted ", fact["waited"]),
                 "Check that file system from its host (dmesg, iostat, the NFS server).");
}

bool Covers(const Fact& pause, Micros time) {
  return pause.time >= time && pause.time - pause.Length("for") <= time + kSecond;
}

std::optional<Finding> SlowDisk(const Story& story, const Finding& symptom) {
  const MaybeFact& first = symptom.evidence.empty() ? MaybeFact() : symptom.evidence.back();
  // A save waits for the disks of all, and its lines do not always say whose.
  const bool any = symptom.kind == "no_answer" ||
                   (symptom.kind == "save_failed" && first && (*first)["code"] == "unavailable");
  const bool own = IsOneOf(symptom.kind, {"no_answer", "barrier_skipped", "never_started",
                                          "not_registered", "scheduler_lost"});
  const NodeStory* slowest = nullptr;
  for (const auto& [name, node] : story.nodes) {
    // A stall is what the job waits for now.
    const bool stall = symptom.sort == Finding::Sort::kStall && !story.failure;
    const Micros since = stall ? story.last_time - kSecond : symptom.since - kSecond;
    if (!DiskSlowAfter(node, since) || !(any || (own && name == symptom.node))) continue;
    if (slowest == nullptr || name == symptom.node) slowest = &node;
  }
  if (slowest == nullptr) return std::nullopt;
  return BlameDisk(symptom, *slowest->slow_disk);
}

std::optional<Finding> Pause(const Story& story, const NodeStory& node, const Finding& symptom) {
  const bool silence = IsOneOf(symptom.kind, {"node_frozen", "node_cut_off", "scheduler_lost"});
  const bool timed_out = std::ranges::any_of(
      symptom.evidence, [](const Fact& fact) { return fact.name == "gave_up"; });
  if (!silence && symptom.sort != Finding::Sort::kStall) return std::nullopt;
  const Micros noticed = symptom.evidence.back().time;
  for (const Fact& pause : node.pauses) {
    const bool to_the_end = story.failure && Covers(pause, story.failure->time - kSecond);
    if (!Covers(pause, noticed) || !(silence || timed_out || to_the_end)) continue;
    return Replace(
        symptom, pause, "node_paused",
        StrCat(pause.node, " was paused for ", pause["for"],
               ", and the job did not wait that long"),
        "Find what stopped that process alone: SIGSTOP, a debugger, swapping or a paused "
        "VM. `lost_timeout` is how long the others wait.");
  }
  return std::nullopt;
}

// Others may wait for a node long before the scheduler misses it.
std::optional<Finding> Freeze(const NodeStory& node, const Finding& symptom) {
  const MaybeFact& sign = node.process == Process::kStopped ? node.start : node.silence;
  if (!sign || node.signal || !IsOneOf(symptom.kind, {"straggler", "barrier_skipped", "no_answer"}))
    return std::nullopt;
  Finding finding = Replace(symptom, *sign, "node_frozen", symptom.node + " is frozen",
                            "Resume it with SIGCONT, or kill it.");
  finding.node = symptom.node;
  return finding;
}

std::optional<Finding> LackOfMemory(const NodeStory& node, const Finding& symptom) {
  if (!node.low_memory || !IsOneOf(symptom.kind, {"node_died", "node_failed", "scheduler_lost"}))
    return std::nullopt;
  const Fact& fact = *node.low_memory;
  const std::string cause = symptom.evidence.front()["cause"];
  if (symptom.kind == "node_failed" ? !cause.ends_with("out of memory")
                                    : symptom.kind == "scheduler_lost" && cause != "died") {
    return std::nullopt;
  }
  return Replace(symptom, fact, "out_of_memory",
                 StrCat(fact.node, " died as it ran out of memory: ", fact["cause"]),
                 "Give it more memory, add servers, or cap the tables with max_bytes. dmesg on its "
                 "host shows the out-of-memory killer.");
}

}  // namespace

Finding CauseBehind(const Story& story, Finding symptom) {
  if (auto disk = SlowDisk(story, symptom)) return *disk;
  const auto found = story.nodes.find(symptom.node);
  if (found == story.nodes.end() || symptom.evidence.empty()) return symptom;
  const NodeStory& node = found->second;
  if (auto pause = Pause(story, node, symptom)) return *pause;
  if (auto freeze = Freeze(node, symptom)) return *freeze;
  if (auto memory = LackOfMemory(node, symptom)) return *memory;
  return symptom;
}

bool HeldUpAt(const NodeStory& node, Micros time) {
  return DiskSlowAfter(node, time) || std::ranges::any_of(node.pauses, [time](const Fact& pause) {
           return Covers(pause, time);
         });
}

std::vector<Finding> StuckDisks(const Story& story) {
  std::vector<Finding> findings;
  for (const auto& [name, node] : story.nodes) {
    const MaybeFact& fact = node.slow_disk;
    if (story.finished || !fact || node.disk_done != kNotYet || node.death ||
        (*fact)["stuck"] != "true")
      continue;
    const Micros since = fact->time - fact->Length("waited");
    if (story.failure && since >= story.failure->time) continue;
    findings.push_back(BlameDisk({Finding::Sort::kStall, since}, *fact));
  }
  return findings;
}

Finding SignalTo(const std::string& name, const Fact& signal) {
  return {Finding::Sort::kFault,
          signal.time,
          name,
          "signal",
          StrCat(name, " was stopped by the signal ", signal["name"]),
          "Find who sent it: a person, a time limit, a preemption or an eviction. The launcher's "
          "output says which.",
          {signal}};
}

std::optional<Finding> JobSignal(const Story& story) {
  if (story.finished) return std::nullopt;
  std::vector<Fact> signals;
  std::set<std::string> processes;
  for (const auto& [name, node] : story.nodes) {
    if (node.signal && !node.ended_well) signals.push_back(*node.signal);
  }
  if (signals.empty()) return std::nullopt;
  std::ranges::sort(signals, {}, &Fact::time);
  // A worker that was signalled long before may have been dropped.
  const Micros last = story.failure ? story.failure->time : signals.back().time;
  std::erase_if(signals, [&](const Fact& signal) {
    return signal["handled"] != "true" && signal.time < last - kSameSignal;
  });
  for (const Fact& signal : signals) {
    const MaybeFact& start = story.nodes.at(signal.node).start;
    processes.insert(start ? (*start)["host"] + " " + (*start)["pid"] : signal.node);
  }
  const bool scheduler = std::ranges::count(signals, "scheduler", &Fact::node) > 0;
  if (!scheduler && processes.size() < 2) return std::nullopt;

  // A launcher answers a failure with signals. But of processes that are signalled together, one
  // may die before another has written its line, and Python writes none for Ctrl-C.
  const Fact& first = signals.front();
  if (story.failure) {
    const bool interrupted =
        (*story.failure)["cause"].find("KeyboardInterrupt") != std::string::npos;
    const Micros slack = interrupted ? kSameSignal : story.started ? kSecond / 30 : 0;
    if (first.time > story.failure->time + slack) return std::nullopt;
  } else if (first["handled"] == "true" && !Absence(story)) {
    return std::nullopt;
  }
  Finding finding = SignalTo("the job", first);
  finding.sort = Finding::Sort::kExit;
  finding.since = std::min(first.time, last);
  finding.node = scheduler ? "scheduler" : first.node;
  finding.evidence = std::move(signals);
  return finding;
}

Finding Vanished(const std::string& node, Micros time, const std::string& sign, Fact evidence) {
  return {Finding::Sort::kExit,
          time,
          node,
          "vanished",
          "all of the job's processes have vanished without a word: " + sign,
          "Ask the launcher what killed them (sacct, kubectl describe): a time or memory limit, a "
          "preemption, or the loss of the host.",
          {std::move(evidence)}};
}

std::optional<Finding> Absence(const Story& story) {
  if (story.ended || story.finished) return std::nullopt;
  std::map<Process, int> count;
  MaybeFact start;
  for (const auto& [name, node] : story.nodes) {
    if (!node.start || node.exit || node.ended_well || node.death) continue;
    ++count[node.process];
    if (!start) start = node.start;
  }
  if (!start || count[Process::kRunning] > 0) return std::nullopt;
  const std::string last = StrCat("the last line is of ", FormatTime(story.last_time), " UTC");
  if (count[Process::kStopped] > 0) {
    return Finding{Finding::Sort::kExit,
                   story.last_time,
                   start->node,
                   "node_paused",
                   "the job is paused: its processes on this host are stopped, and " + last,
                   "Resume it with fg, SIGCONT or `scontrol resume`, and it goes on.",
                   {*start}};
  }
  if (count[Process::kUnknown] == 0) {
    return Vanished(start->node, story.last_time, "none is left on this host, and " + last, *start);
  }
  if (!story.alive || story.now < story.last_time + (2 * story.alive->Length("next")))
    return std::nullopt;
  Finding finding =
      Vanished("scheduler", story.last_time,
               StrCat(last, ", though the scheduler writes one every ", (*story.alive)["next"]),
               *story.alive);
  finding.advice += " A suspended job looks the same, and so does an old copy of its logs.";
  return finding;
}

}  // namespace gradwire::logs
