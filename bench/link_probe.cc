#include <algorithm>
#include <array>
#include <deque>

#include "bench/gradwire_client.h"
#include "bench/links.h"
#include "bench/probes.h"
#include "bench/timing.h"

namespace gradwire::bench {
namespace {

double LinkMicroseconds(Node& node, NodeId server, double seconds) {
  const Buffer payload = Buffer::Adopt(std::vector<std::byte>(kEchoBytes));
  const auto round = [&] {
    return SecondsFor(
        [&] { node.SendMessageSync(server, kEchoProbe, payload).status().ThrowIfError(); });
  };
  round();  // It may have to connect.
  return 1e6 * Quantile(Repeat(seconds, round).kept, 0.5);
}

// The window grows by one with each answer, so that a slow link is never far behind.
double LinkGigabytesPerSecond(Node& node, NodeId server, const char* probe, const Buffer& payload,
                              double seconds) {
  constexpr size_t kWidestWindow = 32;
  const Stopwatch watch;
  std::deque<RequestId> pending = {node.SendMessageAsync(server, probe, payload)};
  size_t answered = 0;
  while (!pending.empty()) {
    node.Wait(pending.front()).status().ThrowIfError();
    pending.pop_front();
    const size_t window = std::min(++answered + 1, kWidestWindow);
    while (pending.size() < window && watch.seconds() < seconds) {
      pending.push_back(node.SendMessageAsync(server, probe, payload));
    }
  }
  return static_cast<double>(answered * kProbeBytes) / 1e9 / watch.seconds();
}

std::string HostOf(const Buffer& address) {
  return std::string(address.text().substr(0, address.text().rfind(':')));
}

}  // namespace

std::vector<Link> MeasureLinks(Node& node, double seconds, int repeats) {
  const std::vector<Buffer> workers = *node.AllGather(Buffer::Copy(node.address()));
  const Replies servers = *node.Wait(node.BroadcastAsync(Role::kServer, kAddressProbe, {}));
  const Buffer block = Buffer::Adopt(std::vector<std::byte>(kProbeBytes));

  // In a turn no node is on two links, so that links do not compete for a node's interface.
  constexpr size_t kFigures = 3;
  std::vector<std::vector<double>> samples(servers.size() * kFigures);
  const size_t turns = std::max(workers.size(), servers.size());
  for (size_t turn = 0; turn < turns * repeats; ++turn) {
    node.Barrier().ThrowIfError();
    const size_t rank = (node.rank() + turn) % turns;
    if (rank >= servers.size()) continue;
    const NodeId server{Role::kServer, static_cast<int>(rank)};
    const std::array<double, kFigures> figures = {
        LinkMicroseconds(node, server, 0.2 * seconds),
        LinkGigabytesPerSecond(node, server, kSinkProbe, block, 0.4 * seconds),
        LinkGigabytesPerSecond(node, server, kSourceProbe, {}, 0.4 * seconds)};
    for (size_t i = 0; i < kFigures; ++i) samples[rank * kFigures + i].push_back(figures[i]);
  }

  std::vector<double> medians(samples.size());
  for (size_t i = 0; i < samples.size(); ++i) medians[i] = Quantile(samples[i], 0.5);
  const auto by_worker = GatherNumbers(node, medians);
  std::vector<Link> links;
  for (int worker = 0; worker < std::ssize(by_worker); ++worker) {
    for (int server = 0; server < std::ssize(servers); ++server) {
      const double* figures = &by_worker[worker].at(server * kFigures);
      links.push_back({{Role::kWorker, worker},
                       {Role::kServer, server},
                       HostOf(workers[worker]),
                       HostOf(servers[server]),
                       figures[0],
                       figures[1],
                       figures[2]});
    }
  }
  JudgeLinks(links);
  return links;
}

}  // namespace gradwire::bench
