#include "cli/log/story.h"

#include <algorithm>

#include "base/text.h"
#include "gradwire/node_id.h"

namespace gradwire::logs {
namespace {

// A wait that ends this close to a failure was ended by it.
constexpr Micros kTogether = kSecond / 4;
// A job that went on for this long after a time limit has got over it.
constexpr Micros kGotOver = 60 * kSecond;
constexpr size_t kMostKept = 100;
constexpr size_t kKeptPauses = 8;

class StoryReader {
 public:
  explicit StoryReader(Story& story) : story_(story) {}

  void Add(const Event& event) {
    story_.last_time = event.time;
    if (event.name == "node_start") Restart(event);
    if (event.name == "scheduler_start") BeginRun(event);
    NodeStory& node = story_.nodes[std::string(event.node)];
    node.has_log = true;
    if (event.name != "signal") node.last_line = event.time;
    AddOwn(event, node);
    AddVitals(event, node);
    AddWait(event, node);
    AddTable(event);
    if (const std::string peer = event.Text("peer"); NodeId::Parse(peer).ok()) {
      AddPeer(event, story_.nodes[peer]);
    }
    if (event.name == "job_failed" && !story_.failure) story_.failure.emplace(event);
    if (event.name == "job_end") story_.finished = event.Raw("ok") == "true";
    story_.started |= event.name == "job_started";
    story_.ended |= event.name == "job_end";
    if (event.name == "alive") story_.alive.emplace(event);
    if (event.name == "scheduler_recovered") {
      Keep(story_.mended, Fact(event));
      for (auto& [name, other] : story_.nodes) other.lost_scheduler.reset();
    }
  }

 private:
  static void Keep(std::vector<Fact>& facts, Fact fact) {
    if (facts.size() < kMostKept) facts.push_back(std::move(fact));
  }
  void Mend(MaybeFact& fault) {
    if (fault) Keep(story_.mended, *std::exchange(fault, {}));
  }

  // What the scheduler said of the process before stands until this one has joined.
  void Restart(const Event& event) {
    NodeStory& node = story_.nodes[std::string(event.node)];
    node = {.start = Fact(event), .silence = node.silence, .death = node.death};
  }

  // Jobs may share a folder, one after the other. Nodes may start before their scheduler.
  void BeginRun(const Event& event) {
    Story run{.scheduler_start = Fact(event), .last_time = event.time};
    for (auto& [name, node] : story_.nodes) {
      if (story_.scheduler_start && (node.joined || node.exit || !node.start)) continue;
      run.nodes[name] = {node.start, node.has_log, node.joined};
      run.nodes[name].waits = std::move(node.waits);
      run.nodes[name].exit = node.exit;
    }
    story_ = std::move(run);
  }

  static void AddOwn(const Event& event, NodeStory& node) {
    const std::string_view name = event.name;
    node.joined |= name == "registered" || name == "clock";
    node.ended_well |= name == "node_end";
    if ((name == "abort" || name == "node_failed") && !node.exit) node.exit.emplace(event);
    if (name == "scheduler_lost") node.lost_scheduler.emplace(event);
    if (name == "scheduler_back") node.lost_scheduler.reset();
  }

  static void AddVitals(const Event& event, NodeStory& node) {
    const std::string_view name = event.name;
    if (name == "signal" && (!node.signal || (*node.signal)["handled"] == "true"))
      node.signal.emplace(event);
    if (name == "memory_low" || name == "out_of_memory") node.low_memory.emplace(event);
    if (name == "memory_freed") node.low_memory.reset();
    if (name == "disk_slow") node.slow_disk.emplace(event);
    if (name == "disk_slow" || name == "disk_done")
      node.disk_done = name == "disk_done" ? event.time : kNotYet;
    if (name != "paused") return;
    if (node.pauses.size() == kKeptPauses) node.pauses.erase(node.pauses.begin());
    node.pauses.emplace_back(event);
  }

  void AddPeer(const Event& event, NodeStory& peer) {
    const std::string_view name = event.name;
    if (name == "node_joined") {
      Mend(peer.death);
      peer.joined = true;
      peer.finished = false;
      peer.silence = peer.unreachable = std::nullopt;
    }
    peer.finished |= name == "node_finished" || name == "node_left";
    if (name == "node_silent") peer.silence.emplace(event);
    if (name == "node_back") Mend(peer.silence);
    if (name == "node_died" && !peer.death) peer.death.emplace(event);
    if (name == "unreachable" && !peer.unreachable) peer.unreachable.emplace(event);
  }

  void AddWait(const Event& event, NodeStory& node) const {
    if (event.name == "wait") {
      const Micros past = std::min(event.time, story_.EndOf(node)) - kGotOver;
      std::erase_if(node.waits, [past](const auto& entry) { return entry.second.ended < past; });
      node.waits.insert_or_assign(event.Text("id"), Wait(event));
    } else if (event.name == "wait_end") {
      const auto found = node.waits.find(event.Text("id"));
      if (found != node.waits.end()) found->second.ended = event.time;
    } else if (event.name == "gave_up") {
      Wait wait(event);
      wait.gave_up = true;
      wait.ended = event.time;
      node.waits.insert_or_assign(wait.what, wait);
    } else if (event.name == "call_failed" && event.Raw("code") == "deadline_exceeded") {
      for (auto& [id, wait] : node.waits) {
        wait.gave_up |= (wait.what == "table" || wait.what == "step") && wait.ended != kNotYet &&
                        wait.ended > event.time - kTogether;
      }
    }
  }

  void AddTable(const Event& event) {
    if (event.name == "write_refused" && story_.refusals.size() < kMostKept) {
      // The scheduler begins a save again if its hold on the steps has lapsed.
      if (event.Raw("peer") != "scheduler") story_.refusals.try_emplace(event.Text("code"), event);
    } else if (event.name == "step_failed") {
      if (!story_.failed_step) story_.failed_step = Fact(event);
    } else if (event.name == "write_failed" || event.name == "save_failed" ||
               event.name == "state_unwritable") {
      // A repeat that was held back may be written after the save that succeeded.
      if (event.Number("count") <= 1 || story_.last_save == 0 || !story_.failed_saves.empty()) {
        Keep(story_.failed_saves, Fact(event));
      }
    } else if (event.name == "checkpoint") {
      story_.last_save = event.time;
      if (!story_.failed_saves.empty()) Keep(story_.mended, story_.failed_saves.front());
      story_.failed_saves.clear();
      std::erase_if(story_.nodes["scheduler"].waits,
                    [](const auto& entry) { return entry.second.gave_up; });
    }
  }

  Story& story_;
};

}  // namespace

std::vector<std::string> NodesIn(std::string_view whom) {
  if (whom.starts_with("the scheduler")) return {"scheduler"};
  std::vector<std::string> nodes;
  while (!whom.empty()) {
    const std::string_view word = whom.substr(0, whom.find_first_of(", :"));
    if (NodeId::Parse(word).ok()) nodes.emplace_back(word);
    whom.remove_prefix(std::min(word.size() + 1, whom.size()));
  }
  return nodes;
}

Wait::Wait(const Event& event)
    : fact(event),
      what(event.Text("what")),
      name(event.Text("name")),
      whom(event.Text("for")),
      since(event.time - event.Length("waited")) {}

Result<Story> Story::Read(const LogFolder& folder) {
  Story story;
  StoryReader reader(story);
  GW_RETURN_IF_ERROR(
      folder.InOrder([](const Event& event) { return event.Level() != LogLevel::kDebug; },
                     [&reader](const Event& event) { reader.Add(event); }));
  // Without the scheduler's log, the others must all agree.
  const auto scheduler = story.nodes.find("scheduler");
  if (scheduler == story.nodes.end() || !scheduler->second.has_log) {
    story.finished =
        !story.nodes.empty() && std::ranges::all_of(story.nodes, [](const auto& entry) {
          return entry.second.ended_well || !entry.second.has_log;
        });
  }
  return story;
}

Micros Story::EndOf(const NodeStory& node) const {
  return std::min(failure ? failure->time : kNotYet, node.exit ? node.exit->time : kNotYet);
}

std::vector<const Wait*> Story::StandingWaits(const NodeStory& node) const {
  const Micros end = EndOf(node);
  std::vector<const Wait*> standing;
  for (const auto& [id, wait] : node.waits) {
    if (wait.since > end) continue;  // Such as for the last save.
    // Nothing repeats a message, so one that timed out is a fault even in a job that finished.
    const bool stands = wait.gave_up ? wait.ended > std::min(end, last_time) - kGotOver &&
                                           (!finished || wait.what == "request")
                                     : !finished && wait.ended >= end - kTogether;
    if (stands) standing.push_back(&wait);
  }
  // Of the two lines of a wait that was given up, that one comes first.
  std::ranges::stable_partition(standing, &Wait::gave_up);
  return standing;
}

}  // namespace gradwire::logs
