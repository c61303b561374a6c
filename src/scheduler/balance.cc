#include "scheduler/balance.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <set>
#include <tuple>

#include "base/hash.h"

namespace gradwire::scheduler {
namespace {

class Balancer {
 public:
  Balancer(const std::map<int, std::string>& hosts, std::vector<Target>& targets)
      : hosts_(hosts), targets_(targets) {
    for (const auto& [server, host] : hosts) copies_[server] = primaries_[server] = 0;
    for (Target& target : targets_) {
      std::erase_if(target, [&](int server) { return !hosts.contains(server); });
      Count(target, +1);
    }
  }

  // Adds one copy to every partition in each round, so that the first round spreads the primaries.
  void Fill(size_t replicas) {
    for (size_t size = 0; size < std::min(replicas, hosts_.size()); ++size) {
      for (size_t partition = 0; partition < targets_.size(); ++partition) {
        Target target = targets_[partition];
        if (target.size() != size) continue;
        target.push_back(BestAddition(partition, target));
        Assign(targets_[partition], target);
      }
    }
  }

  void SpreadOverHosts() {
    for (size_t partition = 0; partition < targets_.size(); ++partition) {
      for (size_t slot = targets_[partition].size(); slot-- > 1;) {
        Target target = targets_[partition];
        target.erase(target.begin() + static_cast<ptrdiff_t>(slot));
        target.push_back(BestAddition(partition, target));
        if (CountHosts(target) > CountHosts(targets_[partition]))
          Assign(targets_[partition], target);
      }
    }
  }

  // Moves one copy to a server that has at least two copies fewer. Returns false if none can move.
  bool MoveOneCopy() {
    const auto servers = std::views::keys(copies_);
    std::vector<int> order(servers.begin(), servers.end());
    std::ranges::stable_sort(order, {}, [this](int server) { return copies_.at(server); });
    for (auto from = order.rbegin(); from != order.rend(); ++from) {
      for (auto to = order.begin(); copies_[*to] + 2 <= copies_[*from]; ++to) {
        if (MoveCopy(*from, *to)) return true;
      }
    }
    return false;
  }

  // Swaps one primary with a backup whose server has at least two primaries fewer, if there is one.
  bool SwapOnePrimary() {
    for (Target& current : targets_) {
      Target target = current;
      const auto least = std::ranges::min_element(target, {}, [&](int s) { return primaries_[s]; });
      if (primaries_[*least] + 2 > primaries_[target[0]]) continue;
      std::iter_swap(target.begin(), least);
      Assign(current, target);
      return true;
    }
    return false;
  }

 private:
  size_t CountHosts(const Target& target) const {
    std::set<std::string_view> hosts;
    for (const int server : target) hosts.insert(hosts_.at(server));
    return hosts.size();
  }

  int BestAddition(size_t partition, const Target& target) const {
    std::tuple<bool, int, uint64_t, int> best{true, std::numeric_limits<int>::max(), 0, 0};
    for (const auto& [server, host] : hosts_) {
      if (std::ranges::count(target, server) > 0) continue;
      const bool same_host = std::ranges::any_of(
          target, [this, &name = host](int other) { return hosts_.at(other) == name; });
      // Primaries are dealt in turn. Backups are scattered, so that many servers share a failover.
      const uint64_t tie =
          target.empty() ? 0 : Mix(partition << 32 | static_cast<uint32_t>(server));
      best = std::min(best, {same_host, copies_.at(server), tie, server});
    }
    return std::get<3>(best);
  }

  bool MoveCopy(int from, int to) {
    const bool prefer_primary = primaries_[from] > primaries_[to] + 1;
    for (const bool primary : {prefer_primary, !prefer_primary}) {
      for (Target& current : targets_) {
        if (std::ranges::count(current, from) == 0 || std::ranges::count(current, to) > 0 ||
            (current[0] == from) != primary) {
          continue;
        }
        Target target = current;
        std::ranges::replace(target, from, to);
        if (CountHosts(target) < CountHosts(current)) continue;
        Assign(current, target);
        return true;
      }
    }
    return false;
  }

  void Assign(Target& current, const Target& target) {
    Count(current, -1);
    current = target;
    Count(current, +1);
  }

  void Count(const Target& target, int change) {
    for (const int server : target) copies_[server] += change;
    if (!target.empty()) primaries_[target[0]] += change;
  }

  const std::map<int, std::string>& hosts_;
  std::vector<Target>& targets_;
  std::map<int, int> copies_;     // By server: how many copies targets_ gives it.
  std::map<int, int> primaries_;  // By server: how many of those copies are primaries.
};

}  // namespace

void Balance(const std::map<int, std::string>& hosts, int replicas, std::vector<Target>& targets) {
  Balancer balancer(hosts, targets);
  if (hosts.empty()) return;
  balancer.Fill(replicas);
  balancer.SpreadOverHosts();
  while (balancer.MoveOneCopy()) {
  }
  while (balancer.SwapOnePrimary()) {
  }
}

}  // namespace gradwire::scheduler
