// Tells causes from their consequences, and from faults that the job survived.
#include <algorithm>

#include "base/text.h"
#include "cli/log/findings.h"

namespace gradwire::logs {
namespace {

bool IsExit(const Finding& finding) {
  return finding.kind == "aborted" || finding.kind == "node_failed";
}

// Once a job is signalled or killed, its nodes go in any order and any way.
bool FollowsFrom(const Finding& end, const Finding& finding) {
  const bool going = IsExit(finding) || finding.kind == "node_died" || finding.kind == "signal" ||
                     finding.kind == "scheduler_lost" || finding.kind == "vanished";
  // A scheduler writes a line before it dies of a signal.
  if (finding.kind == "scheduler_lost" && end.kind == "signal") return finding.since > end.since;
  return going && finding.since > end.since - kSecond / 4;
}

bool AnyExit(const Story& story) {
  return std::ranges::any_of(story.nodes, [&story](const auto& entry) {
    return entry.second.exit && entry.second.exit->time > story.last_time - kSecond;
  });
}

bool HasOtherServer(const Story& story, const std::string& server) {
  return std::ranges::any_of(story.nodes, [&server](const auto& entry) {
    const auto& [name, node] = entry;
    return name != server && name.starts_with("server/") && !node.death && !node.silence &&
           !node.ended_well;
  });
}

// Whether the job went on without the node.
bool Survived(const Story& story, const Finding& trouble, const ChainEnds& ends) {
  const NodeStory& node = story.nodes.at(trouble.node);
  if (story.finished) return true;
  if (trouble.node == "scheduler" || ends.troubled.contains(trouble.node)) return false;
  if (story.failure && (*story.failure)["peer"] == trouble.node) return false;
  if (node.death && (*node.death)["awaited"] == "true") return false;
  if (node.death) return !story.failure || node.death->time < story.failure->time - kSecond;
  const bool replicated = story.scheduler_start && (*story.scheduler_start)["replicas"] != "1";
  return node.silence && trouble.node.starts_with("server") && replicated &&
         HasOtherServer(story, trouble.node);
}

std::string DescribeMended(const Fact& fact) {
  if (fact.name == "node_died") return fact["peer"] + " died, and a new process took its place";
  if (fact.name == "node_silent") return fact["peer"] + " fell silent, and came back";
  if (fact.name == "scheduler_recovered") return "the scheduler was restarted, and recovered";
  return StrCat(fact.node, " could not write, and a later save succeeded: ", fact["cause"]);
}

}  // namespace

Diagnosis::Diagnosis(const Story& story) {
  ChainEnds ends = FollowWaits(story);
  std::vector<Finding> findings = DataFaults(story);
  std::ranges::move(ends.findings, std::back_inserter(findings));
  std::ranges::transform(story.mended, std::back_inserter(survived), DescribeMended);
  std::set<std::string> left_behind;
  for (const auto& [name, node] : story.nodes) {
    std::optional<Finding> trouble = TroubleOf(story, name);
    if (trouble && trouble->kind != "vanished" && Survived(story, *trouble, ends)) {
      const bool failover = name.starts_with("server") && node.joined;
      survived.push_back(trouble->message + (failover ? "; its partitions failed over cleanly"
                                                      : "; the job went on without it"));
      left_behind.insert(name);
    } else if (trouble) {
      findings.push_back(std::move(*trouble));
    }
  }
  for (Finding& finding : findings) finding = CauseBehind(story, std::move(finding));
  std::ranges::move(StuckDisks(story), std::back_inserter(findings));
  // A disk that went on to take the last save was only slow.
  if (story.failure && story.last_save > story.failure->time)
    std::erase_if(findings, [](const Finding& f) {
      return f.kind == "disk_slow" && f.sort == Finding::Sort::kStall;
    });
  const std::optional<Finding> signal = JobSignal(story);
  const std::optional<Finding> end = signal ? signal : Absence(story);
  // Processes that end in the ordinary way are gone afterwards too.
  if (signal || (end && !story.failure && !AnyExit(story))) {
    std::erase_if(findings, [&](const Finding& f) { return FollowsFrom(*end, f); });
  }
  std::ranges::stable_sort(findings, {},
                           [](const Finding& f) { return std::pair(f.sort, f.since); });

  std::set<std::string> shown;
  for (Finding& finding : findings) {
    // A program stops when a call fails, and every node is refused by a scheduler's wrong secret.
    const bool follows =
        !causes.empty() && (finding.sort != causes[0].sort || IsExit(finding) ||
                            (finding.kind == "wrong_secret" && causes[0].node == "scheduler"));
    const bool repeats = std::ranges::any_of(causes, [&](const Finding& cause) {
      return cause.kind == finding.kind && cause.node == finding.node;
    });
    if (follows || repeats) continue;
    for (const Fact& fact : finding.evidence) shown.insert(fact.line);
    causes.push_back(std::move(finding));
  }
  // Whoever ends a job that hangs is not its cause. A save that fails on the way is a second one.
  if (end && (causes.empty() || causes[0].since > end->since)) causes.insert(causes.begin(), *end);
  if (causes.empty()) {
    auto word = LastWord(story);
    const bool news = word && !left_behind.contains(word->evidence[0].node);
    if (news) causes.push_back(std::move(*word));
  }
  if (causes.empty()) return;

  for (const auto& [name, node] : story.nodes) {
    if (left_behind.contains(name)) continue;
    const std::vector<const Wait*> waits = story.StandingWaits(node);
    if (!waits.empty() && !shown.contains(waits[0]->fact.line)) {
      consequences.emplace_back(name, Describe(*waits[0]));
    }
    if (node.exit && !shown.contains(node.exit->line)) {
      consequences.emplace_back(name, "stopped: " + (*node.exit)["cause"]);
    }
  }
  if (story.failure && !shown.contains(story.failure->line)) {
    consequences.emplace_back("scheduler", "ended the job: " + (*story.failure)["cause"]);
  }
  if (story.failure && !story.ended && story.last_save < story.failure->time) {
    consequences.emplace_back("scheduler",
                              "has not finished the last save. If it was killed in the middle, "
                              "lengthen the launcher's grace time");
  }
}

}  // namespace gradwire::logs
