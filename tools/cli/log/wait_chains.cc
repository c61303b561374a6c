// Follows each wait to whom it is for, and on through that node's own waits.
#include <algorithm>
#include <span>

#include "base/text.h"
#include "cli/log/findings.h"

namespace gradwire::logs {
namespace {

std::string Subject(const Wait& wait) {
  return wait.name.empty() ? wait.what : StrCat(wait.what, " ", Quote(wait.name));
}

// Workers meet for a save as they do at a barrier.
bool AtBarrier(const Wait& wait) { return wait.what == "barrier" || wait.what == "save"; }

class ChainWalker {
 public:
  explicit ChainWalker(const Story& story) : story_(story) {
    for (const auto& [name, node] : story.nodes) {
      waits_[name] = story.StandingWaits(node);
      const auto trouble = TroubleOf(story, name);
      if (trouble && trouble->sort == Finding::Sort::kFault) troubled_.insert(name);
      const size_t at = name.find('@');
      if (at != std::string::npos && !waits_[name].empty())
        unranked_roles_.insert(name.substr(0, at));
    }
  }

  ChainEnds Walk() {
    for (const auto& [name, waits] : waits_) {
      // The last waits of a node that is dead or frozen never end.
      if (troubled_.contains(name)) continue;
      for (const Wait* wait : waits) Follow(*wait);
    }
    return std::move(ends_);
  }

 private:
  using Sort = Finding::Sort;

  const NodeStory& NodeCalled(const std::string& name) const {
    const auto found = story_.nodes.find(name);
    return found != story_.nodes.end() ? found->second : unknown_;
  }

  void Follow(const Wait& wait) {
    if (!followed_.insert(&wait).second) return;
    path_.push_back(&wait);
    const std::string& waiter = wait.fact.node;
    if (wait.what == "handler") {
      FollowTo(waiter);
    } else if (wait.what == "route" && wait.whom.starts_with("any node")) {
      Add(Sort::kStall, waiter, "route_missing",
          StrCat(waiter, " looks up the route ", Quote(wait.name),
                 ", which no node has registered"),
          "Check the id's spelling, and that its owner calls RegisterRoute.");
    } else if (const std::vector<std::string> others = NodesIn(wait.whom); !others.empty()) {
      for (const std::string& other : others) FollowTo(other);
    } else if (wait.what != "credits") {  // The calls ahead in that queue say whom they wait for.
      Add(Sort::kStall, waiter, "no_answer", StrCat(waiter, " ", Describe(wait)),
          "Check the servers' load and disks.");
    }
    path_.pop_back();
  }

  void FollowTo(const std::string& name) {
    const Wait& wait = *path_.back();
    const NodeStory& node = NodeCalled(name);
    if (troubled_.contains(name)) {
      ends_.troubled.insert(name);
      return;
    }
    // A line may be a few seconds behind.
    if (node.finished && (wait.what == "finish" || AtBarrier(wait))) return;
    if (wait.what == "start" && (name == "scheduler" ? NodeCalled(wait.fact.node) : node).joined) {
      return;
    }

    bool goes_on = false;
    for (const Wait* next : waits_[name]) {
      if (!Explains(*next, wait)) continue;
      goes_on = true;
      const auto again = std::ranges::find(path_, next);
      again == path_.end() ? Follow(*next) : AddCircle({again, path_.end()});
    }
    if (!goes_on) AddEnd(name, node);
  }

  // Whether a node that is in `own` is thereby kept from ending another's `wait`.
  static bool Explains(const Wait& own, const Wait& wait) {
    if (wait.what == "start")
      return own.what == "start" && wait.fact.node == "scheduler" &&
             NodesIn(own.whom) == std::vector<std::string>{"scheduler"};
    // Handlers run whatever the node's other threads wait for.
    if (wait.what == "request" || wait.what == "credits") return own.what == "handler";
    if (wait.what == "handler") return own.what == "request";
    return own.what != "handler" && own.what != "start";
  }

  void AddEnd(const std::string& name, const NodeStory& node) {
    const Wait& wait = *path_.back();
    const std::string& waiter = wait.fact.node;
    const std::string alive = node.has_log ? " is alive and waits for nobody" : " has no log here";
    const std::string look = "If it is not just slow, see where its code is (gdb -p, py-spy dump).";
    if (wait.what == "start") {
      AddAbsent(name);
    } else if (wait.what == "request" || wait.what == "handler" || wait.what == "credits") {
      Add(Sort::kStall, name, "handler_stuck",
          StrCat(wait.name.empty() ? "a handler" : "the handler " + Quote(wait.name), " on ", name,
                 " has not replied", wait.what == "handler" ? "" : " to " + waiter),
          "Make every path through the handler call Reply or Fail, and keep it from blocking.");
    } else if (AtBarrier(wait)) {
      Add(Sort::kStall, name, "barrier_skipped",
          StrCat(name, " has not entered ", Subject(wait), ", where ", waiter, " waits; it", alive),
          "Check that every path through its code reaches that barrier. " + look);
    } else if (wait.what == "finish") {
      // With uneven data some worker always finishes first.
      if (story_.failure)
        Add(Sort::kStall, name, "straggler", name + " has not called Finish", look);
    } else if (wait.what == "receive") {
      Add(Sort::kStall, name, "straggler",
          StrCat(name, " has not sent what ", waiter, " waits to receive; it", alive),
          "Check that it makes a send for each of those receives. " + look);
    } else if (name.starts_with("worker")) {
      Add(Sort::kStall, name, "straggler",
          StrCat(name, " has not ended the step that ", waiter, " waits for; it", alive),
          "Check that it calls Step as often as the others. " + look);
    } else {
      Add(Sort::kStall, name, "no_answer", StrCat(waiter, " ", Describe(wait)),
          StrCat("Check the load and the disk of ", name, ", and the network between the two."));
    }
  }

  void AddAbsent(const std::string& name) {
    const std::string& waiter = path_.back()->fact.node;
    if (name == "scheduler" && NodeCalled(name).has_log) {
      Add(Sort::kStall, waiter, "scheduler_unreachable",
          waiter + " has started, but cannot reach the scheduler",
          "Compare its `scheduler` setting with where the scheduler listens, and check the "
          "firewall.");
    } else if (NodeCalled(name).has_log) {
      Add(Sort::kStall, name, "not_registered", name + " has started, but has not registered",
          "Read its own output, and compare its `scheduler` setting with the others'.");
    } else if (!unranked_roles_.contains(name.substr(0, name.find('/')))) {
      Add(Sort::kStall, name, "never_started",
          name + " never started: it has not registered, and has no log",
          "Check that the launcher starts it, and that `workers` and `servers` are what it "
          "starts.");
    }
  }

  void AddCircle(std::span<const Wait* const> circle) {
    std::vector<std::string> links;
    std::vector<const Wait*> barriers;
    for (const Wait* wait : circle) {
      links.push_back(StrCat(links.empty() ? "" : " ", wait->fact.node, " ", Describe(*wait)));
      if (AtBarrier(*wait)) barriers.push_back(wait);
    }
    if (barriers.size() == circle.size()) {
      // The odd one out waits for the most others.
      const Wait* odd = std::ranges::max(barriers, {}, [](const Wait* wait) {
        return std::pair(NodesIn(wait->whom).size(), wait->fact.node);
      });
      return Add(Sort::kFault, odd->fact.node, "barrier_mismatch",
                 "nodes are in different barriers: " + Join(links),
                 "Make them enter the same barriers in the same order; one may have skipped one.");
    }
    for (size_t i = 0; i < circle.size(); ++i) {
      const Wait& next = *circle[(i + 1) % circle.size()];
      if (!AtBarrier(*circle[i]) || AtBarrier(next)) continue;
      return Add(Sort::kFault, next.fact.node, "barrier_skipped",
                 StrCat(next.fact.node, " went on without entering ", Subject(*circle[i]), ": ",
                        Join(links)),
                 "Check that every path through its code reaches that barrier. If the workers take "
                 "different numbers of steps, have them all call Align before it.");
    }
    Add(Sort::kFault, circle.back()->fact.node, "deadlock",
        "waits go round in a circle: " + Join(links),
        "Make the nodes do these things in the same order.");
  }

  void Add(Sort sort, const std::string& node, const std::string& kind, std::string message,
           std::string advice) {
    if (!named_.insert(kind + node).second) return;
    Finding& finding = ends_.findings.emplace_back(
        Finding{sort, kNotYet, node, kind, std::move(message), std::move(advice)});
    for (const Wait* wait : path_) {
      finding.since = std::min(finding.since, wait->since);
      finding.evidence.push_back(wait->fact);
    }
  }

  const Story& story_;
  const NodeStory unknown_;
  std::map<std::string, std::vector<const Wait*>, ByNode> waits_;
  std::set<std::string> troubled_;
  std::set<std::string> unranked_roles_;  // Of nodes that wait for a rank: they may be the absent.
  std::set<const Wait*> followed_;
  std::vector<const Wait*> path_;
  std::set<std::string> named_;
  ChainEnds ends_;
};

}  // namespace

ChainEnds FollowWaits(const Story& story) { return ChainWalker(story).Walk(); }

std::string Describe(const Wait& wait) {
  if (wait.what == "handler") return StrCat("keeps a request in its ", Subject(wait));
  return StrCat(wait.gave_up ? "gave up waiting" : "waits", " for ", wait.whom, " (", Subject(wait),
                ")");
}

}  // namespace gradwire::logs
