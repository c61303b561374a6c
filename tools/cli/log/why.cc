#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/log.h"
#include "base/process.h"
#include "base/text.h"
#include "cli/log/findings.h"
#include "cli/log/reports.h"
#include "cli/output.h"
#include "net/host.h"

namespace gradwire::logs {
namespace {

// Of each list in the text. JSON has them all.
constexpr size_t kMostShown = 8;

std::string Verdict(const Story& story, const Diagnosis& diagnosis) {
  if (!diagnosis.causes.empty()) return diagnosis.causes[0].message;
  const std::string survived = diagnosis.survived.empty() ? "" : ", after recovering from a fault";
  if (story.finished) return "the job finished" + survived;
  return StrCat("no fault stands up to ", FormatTime(story.last_time), " UTC", survived,
                ". The job has not ended");
}

// Logs that end in silence may be a running job's, unless its processes are seen to be gone.
void LookAtProcesses(Story& story) {
  story.now = Microseconds(SystemClock().Wall());
  for (auto& [name, node] : story.nodes) {
    if (!node.start || (*node.start)["host"] != net::Hostname() ||
        (*node.start)["pid_namespace"] != StrCat(PidNamespace())) {
      continue;
    }
    using enum NodeStory::Process;
    const ProcessStat stat = StatOf(Event::Parse(node.start->line)->Number("pid"));
    node.process = stat.gone() ? kGone : stat.stopped() ? kStopped : kRunning;
  }
}

Result<Story> ReadAndLook(const LogFolder& folder) {
  auto story = Story::Read(folder);
  if (story.ok()) LookAtProcesses(*story);
  return story;
}

std::vector<std::string> MissingLogs(const Story& story) {
  std::vector<std::string> missing;
  const bool joined =
      std::ranges::any_of(story.nodes, [](const auto& n) { return n.second.joined; });
  if (joined && !story.nodes.contains("scheduler")) missing.emplace_back("scheduler");
  for (const auto& [name, node] : story.nodes) {
    if (!node.has_log && (node.joined || name == "scheduler")) missing.push_back(name);
  }
  return missing;
}

nlohmann::json WhyJson(const Story& story, const Diagnosis& diagnosis) {
  nlohmann::json causes = nlohmann::json::array();
  for (const Finding& cause : diagnosis.causes) {
    std::vector<std::string> lines;
    std::ranges::transform(cause.evidence, std::back_inserter(lines), &Fact::line);
    causes.push_back({{"node", cause.node},
                      {"kind", cause.kind},
                      {"message", cause.message},
                      {"advice", cause.advice},
                      {"lines", lines}});
  }
  nlohmann::json consequences = nlohmann::json::array();
  for (const auto& [node, message] : diagnosis.consequences) {
    consequences.push_back({{"node", node}, {"message", message}});
  }
  return {{"healthy", diagnosis.causes.empty()},  {"finished", story.finished},
          {"summary", Verdict(story, diagnosis)}, {"causes", causes},
          {"consequences", consequences},         {"survived", diagnosis.survived},
          {"missing_logs", MissingLogs(story)}};
}

void PrintList(std::string_view title, const std::vector<std::string>& items, std::ostream& out) {
  if (!items.empty()) out << title;
  for (size_t i = 0; i < std::min(items.size(), kMostShown); ++i) {
    out << "  " << Printable(items[i]) << '\n';
  }
  if (items.size() > kMostShown) out << "  and " << items.size() - kMostShown << " more\n";
}

// Nodes that fared alike share a line.
std::vector<std::string> Grouped(const Diagnosis& diagnosis) {
  std::map<std::string, std::vector<std::string>> nodes;
  std::vector<std::string> lines;
  for (const auto& [node, message] : diagnosis.consequences) {
    if (!nodes.contains(message)) lines.push_back(message);
    nodes[message].push_back(node);
  }
  for (std::string& line : lines) line = StrCat(Join(nodes[line], kMostShown), " ", line);
  return lines;
}

}  // namespace

Status PrintWhy(const LogFolder& folder, bool as_json, std::ostream& out) {
  auto story = ReadAndLook(folder);
  // The job may have ended between the reading and the look.
  if (story.ok() && Absence(*story)) story = ReadAndLook(folder);
  GW_RETURN_IF_ERROR(story);
  const Diagnosis diagnosis(*story);
  if (as_json) {
    out << cli::JsonLine(WhyJson(*story, diagnosis));
    return {};
  }

  std::vector<std::string> others;
  for (const Finding& cause : diagnosis.causes) {
    if (&cause != diagnosis.causes.data()) others.push_back(cause.message);
  }
  if (diagnosis.causes.empty()) {
    out << "Healthy: " << Verdict(*story, diagnosis) << ".\n";
  } else {
    const Finding& root = diagnosis.causes[0];
    std::vector<std::string> lines;
    std::ranges::transform(root.evidence, std::back_inserter(lines), &Fact::line);
    out << "Root cause (" << root.kind << "): " << Printable(root.message) << '\n';
    PrintList("\nShown by:\n", lines, out);
    PrintList("\nTry:\n", {root.advice}, out);
  }
  PrintList("\nOther causes:\n", others, out);
  PrintList("\nConsequences:\n", Grouped(diagnosis), out);
  PrintList("\nSurvived:\n", diagnosis.survived, out);
  PrintList("\nLogs that are missing:\n", MissingLogs(*story), out);
  return {};
}

}  // namespace gradwire::logs
