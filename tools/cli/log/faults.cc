// The faults that a line names outright.
#include <algorithm>

#include "base/text.h"
#include "cli/log/findings.h"

namespace gradwire::logs {
namespace {

using Sort = Finding::Sort;

constexpr const char* kSecretAdvice =
    "Give every node the same file in GRADWIRE_SECRET_FILE; compare them with sha256sum.";

bool RefusedSecret(const NodeStory& node) {
  return node.exit && !node.joined && (*node.exit)["code"] == "permission_denied";
}

// Members report the job's failure as their own.
bool FollowedTheJob(const Story& story, const NodeStory& node) {
  const Fact& exit = *node.exit;
  if (story.failure &&
      (exit.time > story.failure->time || exit["cause"].starts_with((*story.failure)["cause"]))) {
    return true;
  }
  return exit["code"] == "aborted" || exit["code"] == "data_loss";
}

// The node no longer hears a scheduler that others still hear, or that writes on undisturbed.
bool LostSchedulerAlone(const Story& story, const NodeStory& node) {
  const MaybeFact& lost = node.lost_scheduler;
  if (!lost || (*lost)["cause"] != "silent") return false;
  const auto scheduler = story.nodes.find("scheduler");
  if (scheduler != story.nodes.end() && HeldUpAt(scheduler->second, lost->time)) return false;
  return std::ranges::any_of(story.nodes, [&lost](const auto& entry) {
    const auto& [name, other] = entry;
    const Micros margin = name == "scheduler" ? 0 : 5 * kSecond;
    return !other.lost_scheduler && (other.joined || name == "scheduler") &&
           other.last_line > lost->time + margin;
  });
}

// It did so before the scheduler had missed it.
bool GaveUpOnScheduler(const Story& story, const NodeStory& node) {
  return node.exit && node.lost_scheduler && (*node.exit)["code"] == "aborted" &&
         (!node.silence || node.exit->time < node.silence->time) &&
         !LostSchedulerAlone(story, node);
}

// When a launcher or a person kills a job, a death at `time` is noticed first, and explains
// nothing. After a death that is a fault, the others live to say that they wait or stop.
bool KilledTogether(const Story& story, Micros time) {
  if (story.ended && story.last_save > time) return false;
  return std::ranges::count_if(story.nodes, [&](const auto& entry) {
           const auto& [name, node] = entry;
           const bool earlier = node.death && node.death->time < time - kSecond / 10;
           const bool lives =
               node.process == NodeStory::Process::kRunning || node.last_line > time + kSecond;
           return node.has_log && !node.exit && !node.ended_well && !node.signal && !earlier &&
                  !lives && !(name == "scheduler" && story.failure);
         }) > 1;
}

std::optional<Finding> SchedulerTrouble(const Story& story) {
  std::vector<Fact> lost;
  std::vector<Fact> refused;
  bool any_joined = false;
  bool abandoned = false;
  for (const auto& [name, node] : story.nodes) {
    const bool gave_up = GaveUpOnScheduler(story, node);
    if (node.lost_scheduler && (!node.silence || gave_up) && !LostSchedulerAlone(story, node))
      lost.push_back(*node.lost_scheduler);
    abandoned |= gave_up && story.failure && node.exit->time < story.failure->time;
    if (RefusedSecret(node)) refused.push_back(*node.exit);
    any_joined |= node.joined;
  }
  if (refused.size() > 1 && !any_joined) {
    return Finding{Sort::kFault,
                   0,
                   "scheduler",
                   "wrong_secret",
                   "the scheduler refused every node: its secret differs from theirs",
                   kSecretAdvice,
                   refused};
  }
  // A scheduler that comes back too late finds its nodes gone, and fails the job for that.
  if (lost.empty() || story.finished || (story.failure && !abandoned)) return std::nullopt;
  std::ranges::sort(lost, {}, &Fact::time);
  const bool died = std::ranges::any_of(lost, [](const Fact& f) { return f["cause"] == "died"; });
  if (died && KilledTogether(story, lost.front().time))
    return Vanished("scheduler", lost.front().time, "the first to be missed was the scheduler",
                    lost.front());
  return Finding{
      Sort::kFault,
      lost.front().time,
      "scheduler",
      "scheduler_lost",
      died ? "the scheduler died: its port refuses connections"
           : "the scheduler stopped answering: it is frozen, or its host or network is down",
      "Look at its host for a kill or a crash (dmesg, the launcher's output). With "
      "`recovery_path` set, start it again and the job goes on.",
      lost};
}

Finding CutOff(const std::string& name, Micros since, std::vector<Fact> evidence) {
  return {Sort::kFault,
          since,
          name,
          "node_cut_off",
          name + " is running, but it and the scheduler no longer hear each other",
          "Check the network and the firewall between their hosts.",
          std::move(evidence)};
}

Finding Silence(const std::string& name, const NodeStory& node) {
  const Fact& silence = *node.silence;
  const Micros timeout = silence.Length("for");
  // A frozen node writes nothing.
  if (node.lost_scheduler && node.lost_scheduler->time < silence.time + timeout) {
    return CutOff(name, silence.time - timeout, {silence, *node.lost_scheduler});
  }
  const std::string where =
      node.start ? StrCat("process ", (*node.start)["pid"], " on ", (*node.start)["host"]) : "it";
  return {Sort::kFault,
          silence.time - timeout,
          name,
          "node_frozen",
          name + " stopped sending heartbeats: it is frozen, or its host or network is down",
          StrCat("See whether ", where, " is stopped, swapping or in a debugger (ps -o stat). ",
                 "Resume it with SIGCONT, or kill it."),
          {silence}};
}

Finding Exit(const Story& story, const std::string& name, const NodeStory& node) {
  const Fact& exit = *node.exit;
  if (RefusedSecret(node)) {
    return {Sort::kFault,
            exit.time,
            name,
            "wrong_secret",
            name + " was refused by the scheduler: their secrets differ, or only one has a secret",
            kSecretAdvice,
            {exit}};
  }
  // One that stops while it waits was interrupted, or ran out of patience.
  const Sort sort = story.StandingWaits(node).empty() ? Sort::kFault : Sort::kExit;
  const bool aborted = exit.name == "abort";
  return {sort,
          exit.time,
          name,
          aborted ? "aborted" : "node_failed",
          StrCat(name, aborted ? " ended the job: " : " failed: ", exit["cause"]),
          StrCat("Read the program's own output on ", name, "."),
          {exit}};
}

Finding Death(const Story& story, const std::string& name, const NodeStory& node) {
  const Fact& death = *node.death;
  const bool gave_up = std::ranges::any_of(story.StandingWaits(node), &Wait::gave_up);
  const auto at_once = [&death](const MaybeFact& end) {
    return end && death.time > end->time - kSecond;
  };
  const bool ended_it =
      at_once(story.failure) || std::ranges::any_of(story.nodes, [&](const auto& entry) {
        const MaybeFact& lost = entry.second.lost_scheduler;
        return at_once(lost) && (*lost)["cause"] == "died";
      });
  if (ended_it && KilledTogether(story, death.time) && !node.low_memory)
    return Vanished(name, death.time, "the first to be missed was " + name, death);
  return {
      gave_up ? Sort::kExit : Sort::kFault,
      death.time,
      name,
      "node_died",
      StrCat(name, " (process ", death["pid"], " on ", death["host"], ") died: ", death["cause"]),
      StrCat("Look on that host for a kill or a crash (dmesg shows the out-of-memory killer). ",
             name.starts_with("server") ? "With `replicas` of 2 a job survives this."
                                        : "`on_worker_loss` lets a job survive this."),
      {death}};
}

Finding Refusal(const Fact& fact) {
  const std::string cause = fact["cause"];
  const std::string writer = fact["peer"];
  Finding finding{Sort::kFault,
                  fact.time,
                  writer,
                  "write_refused",
                  fact.node == writer
                      ? StrCat("a write of ", writer, " was refused: ", cause)
                      : StrCat(fact.node, " refused a write from ", writer, ": ", cause),
                  StrCat("Correct that call in the program of ", writer, "."),
                  {fact}};
  if (fact["code"] == "invalid_argument" && cause.starts_with("the gradient for ")) {
    finding.kind = "nan_gradient";
    finding.message = StrCat(writer, " pushed a gradient that is not finite: ", cause);
    finding.advice =
        "No row took it. Lower the learning rate, clip gradients, and check that worker's data.";
  } else if (fact["code"] == "resource_exhausted" && cause.starts_with("table ")) {
    finding.node = fact.node;
    finding.kind = "table_full";
    finding.advice = "Raise the table's max_bytes, or let it evict rows.";
  } else if (cause.starts_with("out of memory")) {
    finding.node = fact.node;
    finding.kind = "out_of_memory";
    finding.advice = "Give it more memory, add servers, or cap the tables with max_bytes.";
  }
  return finding;
}

Finding FailedStep(const Fact& fact) {
  const bool full = fact["code"] == "resource_exhausted";
  return {Sort::kFault,
          fact.time,
          fact.node,
          full ? "table_full" : "step_failed",
          StrCat("on ", fact.node, ", ", fact["cause"]),
          full ? "Raise the table's max_bytes, or let it evict rows."
               : "Scale or clip the gradients, or mend the custom optimizer.",
          {fact}};
}

// A server's own line comes first, and knows whose disk it is.
Finding FailedSave(const std::vector<Fact>& facts) {
  const Fact& first = facts.front();
  const std::string cause = first["cause"];
  const bool full =
      cause.ends_with("No space left on device") || cause.ends_with("Disk quota exceeded");
  const char* what = first.name == "state_unwritable" ? "its state" : "a checkpoint";
  return {
      Sort::kFault,
      first.time,
      first.node,
      full ? "disk_full" : "save_failed",
      StrCat(first.node, " could not write ", what, ": ", cause),
      full ? "Free space on that disk, or lower `checkpoint_keep`. Earlier checkpoints are whole."
           : "Check that every server and the scheduler can write to that one folder.",
      facts};
}

}  // namespace

std::optional<Finding> TroubleOf(const Story& story, const std::string& name) {
  const auto found = story.nodes.find(name);
  const NodeStory unknown;
  const NodeStory& node = found != story.nodes.end() ? found->second : unknown;
  const auto in_time = [&story](const MaybeFact& fact) {
    return fact && (!story.failure || fact->time <= story.failure->time);
  };
  if (const MaybeFact& fact = node.unreachable) {
    return Finding{
        Sort::kFault,
        fact->time,
        name,
        "unreachable_address",
        StrCat(name, " advertises ", (*fact)["address"], ", which ", fact->node, " cannot reach"),
        "Set that node's `advertise_host` or `interface`, or open the port.",
        {*fact}};
  }
  const bool went = in_time(node.death) || (story.failure && (*story.failure)["peer"] == name);
  const MaybeFact& lost = node.lost_scheduler;
  if (in_time(lost) && LostSchedulerAlone(story, node) &&
      !(node.silence && node.silence->time < lost->time))
    return CutOff(name, lost->time, {*lost});
  if (in_time(node.signal) && went && name != "scheduler") return SignalTo(name, *node.signal);
  if (GaveUpOnScheduler(story, node)) return std::nullopt;
  if (in_time(node.silence)) return Silence(name, node);
  if (node.exit && (RefusedSecret(node) || !FollowedTheJob(story, node)))
    return Exit(story, name, node);
  if (in_time(node.death)) {
    // Its farewell may reach the scheduler before it has written why it goes.
    const bool explained = node.exit && (*node.exit)["cause"] == (*node.death)["cause"];
    return explained ? Exit(story, name, node) : Death(story, name, node);
  }
  return name == "scheduler" ? SchedulerTrouble(story) : std::nullopt;
}

std::vector<Finding> DataFaults(const Story& story) {
  std::vector<Finding> findings;
  findings.reserve(story.refusals.size() + 2);
  for (const auto& [code, fact] : story.refusals) findings.push_back(Refusal(fact));
  if (story.failed_step) findings.push_back(FailedStep(*story.failed_step));
  // The scheduler goes on if its disk recovers in time, and says so itself if not.
  const std::vector<Fact>& saves = story.failed_saves;
  if (!saves.empty() && !(story.finished && saves.back().name == "state_unwritable")) {
    findings.push_back(FailedSave(saves));
  }
  return findings;
}

std::optional<Finding> LastWord(const Story& story) {
  MaybeFact word = story.failure;
  for (const auto& [name, node] : story.nodes) {
    if (story.failure || story.finished || !node.exit) continue;
    if (!word || node.exit->time < word->time) word = node.exit;
  }
  if (!word) return std::nullopt;
  const std::string cause = (*word)["cause"];
  const std::vector<std::string> named = NodesIn(story.failure ? (*word)["peer"] : cause);
  return Finding{Sort::kExit,
                 word->time,
                 named.empty() ? word->node : named.front(),
                 "job_ended",
                 cause,
                 "The logs show no fault before this. If a node's log is missing, add it.",
                 {*word}};
}

}  // namespace gradwire::logs
