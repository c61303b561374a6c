#include "bench/links.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "bench/text.h"

namespace gradwire::bench {
namespace {

bool WithinHost(const Link& link) { return link.worker_host == link.server_host; }

// What the best quarter of the links reach, so that it holds even if most are slow.
template <typename Better>
double Usual(const std::vector<Link*>& links, double Link::* figure, Better better) {
  std::vector<double> values(links.size());
  std::ranges::transform(links, values.begin(), [&](const Link* link) { return link->*figure; });
  std::ranges::sort(values, better);
  return values[(values.size() - 1) / 4];
}

void JudgeAlike(const std::vector<Link*>& links) {
  for (const auto& [way, figure, word] :
       {std::tuple{Way::kUp, &Link::up, "to"}, std::tuple{Way::kDown, &Link::down, "from"}}) {
    const double usual = Usual(links, figure, std::greater());
    for (Link* link : links) {
      if (link->*figure >= usual / 2) continue;
      link->slow[way] =
          Abbreviate(link->*figure) + " GB/s " + word + " the server, against " + Abbreviate(usual);
    }
  }
  // Whether a core was asleep can triple a short round trip.
  constexpr double kNoiseMicroseconds = 200;
  const double usual = Usual(links, &Link::rtt, std::less());
  for (Link* link : links) {
    if (link->rtt <= 2 * usual + kNoiseMicroseconds) continue;
    link->slow[Way::kRoundTrip] =
        "a round trip of " + Microseconds(link->rtt) + ", against " + Microseconds(usual);
  }
}

struct Suspect {
  std::string host;
  int links = 0;
  std::set<Way> ways = {Way::kUp, Way::kDown, Way::kRoundTrip};  // In which they are all slow.
};

std::map<NodeId, Suspect> SlowNodes(const std::vector<Link>& links) {
  std::map<NodeId, Suspect> nodes;
  for (const Link& link : links) {
    // A sound link within a host says nothing about the host's network.
    if (WithinHost(link) && link.slow.empty()) continue;
    for (const auto& [node, host] :
         {std::pair{link.worker, link.worker_host}, std::pair{link.server, link.server_host}}) {
      Suspect& suspect = nodes[node];
      suspect.host = host;
      ++suspect.links;
      std::erase_if(suspect.ways, [&](Way way) { return !link.slow.contains(way); });
    }
  }
  std::erase_if(nodes,
                [](const auto& node) { return node.second.links < 2 || node.second.ways.empty(); });
  return nodes;
}

}  // namespace

void JudgeLinks(std::vector<Link>& links) {
  std::map<bool, std::vector<Link*>> kinds;
  for (Link& link : links) kinds[WithinHost(link)].push_back(&link);
  for (const auto& [within_host, alike] : kinds) JudgeAlike(alike);
}

std::vector<std::string> LinkFindings(const std::vector<Link>& links) {
  const std::map<NodeId, Suspect> blamed = SlowNodes(links);
  const auto accounts_for = [&](NodeId node, Way way) {
    return blamed.contains(node) && blamed.at(node).ways.contains(way);
  };
  std::vector<std::string> findings;
  findings.reserve(blamed.size());
  for (const auto& [node, suspect] : blamed) {
    findings.push_back(node.ToString() + " is slow on " + std::to_string(suspect.links) +
                       " links: look at the load and the network of " + suspect.host);
  }
  for (const Link& link : links) {
    std::vector<std::string> phrases;
    for (const auto& [way, phrase] : link.slow) {
      if (accounts_for(link.worker, way) || accounts_for(link.server, way)) continue;
      phrases.push_back(phrase);
    }
    if (phrases.empty()) continue;
    findings.push_back("the link between " + link.worker.ToString() + " (" + link.worker_host +
                       ") and " + link.server.ToString() + " (" + link.server_host +
                       ") is slow: " + Join(phrases, "; "));
  }
  return findings;
}

void PrintLinkTable(const std::vector<Link>& links, std::ostream& out) {
  std::vector<Row> rows = {
      {"worker", "at", "server", "at", "rtt", "GB/s to server", "GB/s from server", ""}};
  for (const Link& link : links) {
    rows.push_back({link.worker.ToString(), link.worker_host, link.server.ToString(),
                    link.server_host, Microseconds(link.rtt), Abbreviate(link.up),
                    Abbreviate(link.down), link.slow.empty() ? "" : "SLOW"});
  }
  const std::vector<size_t> widths = ColumnWidths(rows);
  for (const Row& row : rows) PrintRow(row, widths, out);
  const std::vector<std::string> findings = LinkFindings(links);
  for (const std::string& finding : findings) out << finding << '\n';
  if (findings.empty() && links.size() > 1) out << "no link is much slower than the others\n";
  out << std::flush;
}

}  // namespace gradwire::bench
