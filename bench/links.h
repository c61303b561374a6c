// The links between a job's workers and its servers.
#pragma once

#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "gradwire/node.h"

namespace gradwire::bench {

enum class Way { kUp, kDown, kRoundTrip };

struct Link {
  NodeId worker;
  NodeId server;
  std::string worker_host;  // The addresses that they advertise, without ports.
  std::string server_host;
  double rtt = 0;                   // In microseconds.
  double up = 0;                    // In GB/s, from the worker to the server.
  double down = 0;                  // And back.
  std::map<Way, std::string> slow;  // In what ways it is, each with a phrase.
};

// Called by every worker. Gives each link `seconds` in each repeat, and returns the medians.
std::vector<Link> MeasureLinks(Node& node, double seconds, int repeats);

// Fills in `slow`. A link within a host is compared only with others that are, and likewise one
// between hosts.
void JudgeLinks(std::vector<Link>& links);
// A sentence for each node whose links are all slow in the same way, and one for each link that is
// slow in a way that no node accounts for.
std::vector<std::string> LinkFindings(const std::vector<Link>& links);

void PrintLinkTable(const std::vector<Link>& links, std::ostream& out);

}  // namespace gradwire::bench
