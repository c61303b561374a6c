#include "bench/links.h"

#include <algorithm>
#include <map>
#include <set>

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
  for (const auto& [figure, way] : {std::pair{&Link::up, "to"}, std::pair{&Link::down, "from"}}) {
    const double usual = Usual(links, figure, std::greater());
    for (Link* link : links) {
      if (link->*figure >= usual / 2) continue;
      link->slow.push_back(Abbreviate(link->*figure) + " GB/s " + way + " the server, against " +
                           Abbreviate(usual));
    }
  }
  // Whether a core was asleep can triple a short round trip.
  constexpr double kNoiseMicroseconds = 200;
  const double usual = Usual(links, &Link::rtt, std::less());
  for (Link* link : links) {
    if (link->rtt <= 2 * usual + kNoiseMicroseconds) continue;
    link->slow.push_back("a round trip of " + Microseconds(link->rtt) + ", against " +
                         Microseconds(usual));
  }
}

}  // namespace

void JudgeLinks(std::vector<Link>& links) {
  std::map<bool, std::vector<Link*>> kinds;
  for (Link& link : links) kinds[WithinHost(link)].push_back(&link);
  for (const auto& [within_host, alike] : kinds) JudgeAlike(alike);
}

std::vector<std::string> LinkFindings(const std::vector<Link>& links) {
  struct Tally {
    std::string host;
    int slow = 0;
    int sound = 0;
  };
  std::map<NodeId, Tally> nodes;
  for (const Link& link : links) {
    // A sound link within a host says nothing about the host's network.
    if (WithinHost(link) && link.slow.empty()) continue;
    for (const auto& [node, host] :
         {std::pair{link.worker, link.worker_host}, std::pair{link.server, link.server_host}}) {
      nodes[node].host = host;
      ++(link.slow.empty() ? nodes[node].sound : nodes[node].slow);
    }
  }
  std::vector<std::string> findings;
  std::set<NodeId> blamed;
  for (const auto& [node, tally] : nodes) {
    if (tally.slow < 2 || tally.sound > 0) continue;
    blamed.insert(node);
    findings.push_back(node.ToString() + " is slow on " + std::to_string(tally.slow) +
                       " links: look at the load and the network of " + tally.host);
  }
  for (const Link& link : links) {
    if (link.slow.empty() || blamed.contains(link.worker) || blamed.contains(link.server)) continue;
    findings.push_back("the link between " + link.worker.ToString() + " (" + link.worker_host +
                       ") and " + link.server.ToString() + " (" + link.server_host +
                       ") is slow: " + Join(link.slow, "; "));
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
