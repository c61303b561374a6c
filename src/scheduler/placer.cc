#include "scheduler/placer.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "scheduler/balance.h"

namespace gradwire::scheduler {
namespace {

// How many new copies a server may be sending or receiving at once.
constexpr int kCopiesInFlight = 2;

auto OnServer(int server) {
  return [server](const fb::Copy& copy) { return copy.server() == server; };
}

bool SameCopy(const fb::Copy& a, const fb::Copy& b) {
  return a.ticket() == b.ticket() && a.in_sync() == b.in_sync();
}

}  // namespace

void Placer::PlaceAll() {
  if (view_.layout.servers == 0) return;
  view_.placements.resize(static_cast<size_t>(view_.layout.partitions) *
                          view_.layout.server_groups);
  Retarget();
  uint32_t partition = 0;
  for (fb::PlacementT& placement : view_.placements) {
    placement.partition = partition++;
    placement.epoch = 1;
    for (const int server : placement.target) placement.copies.push_back(NewCopy(server, true));
    placement.version = journal_.ChangeView();
  }
}

std::vector<uint32_t> Placer::OnServersChanged() {
  std::vector<uint32_t> lost;
  if (view_.summary.phase == cluster::Phase::Running) Retarget();
  for (fb::PlacementT& placement : view_.placements) {
    std::vector<fb::Copy> copies = Survivors(placement.copies);
    if (std::ranges::none_of(copies, &fb::Copy::in_sync)) {
      lost.push_back(placement.partition);
    } else {
      Advance(placement, std::move(copies));
    }
  }
  if (lost.empty()) StartCopies();
  return lost;
}

void Placer::Freeze() {
  for (fb::PlacementT& placement : view_.placements) {
    Target kept;
    for (const fb::Copy& copy : placement.copies) {
      if (copy.in_sync()) kept.push_back(copy.server());
    }
    if (std::exchange(placement.target, kept) == kept) continue;
    placement.version = journal_.ChangeView();
    Advance(placement, placement.copies);
  }
}

void Placer::OnReport(const fb::CopyReportT& report) {
  if (report.partition >= view_.placements.size()) return;
  fb::PlacementT& placement = view_.placements[report.partition];
  std::vector<fb::Copy> copies = placement.copies;
  const auto copy = std::ranges::find(copies, report.ticket, &fb::Copy::ticket);
  if (report.epoch != placement.epoch || copy == copies.end() || copy == copies.begin()) return;
  if (report.caught_up) {
    *copy = {copy->ticket(), copy->server(), copy->lane(), true};
  } else {
    log_.Repeating(LogLevel::kWarning, "copy_unreachable",
                   {{"partition", placement.partition},
                    {"primary", NodeId{Role::kServer, copies[0].server()}},
                    {"peer", NodeId{Role::kServer, copy->server()}}});
    copies.erase(copy);
  }
  copies = Survivors(std::move(copies));
  if (std::ranges::any_of(copies, &fb::Copy::in_sync)) Advance(placement, std::move(copies));
  StartCopies();
}

void Placer::Resume() {
  for (fb::PlacementT& placement : view_.placements) Advance(placement, placement.copies);
  StartCopies();
}

bool Placer::Holds(int server) const {
  return std::ranges::any_of(view_.placements, [server](const fb::PlacementT& placement) {
    return std::ranges::any_of(placement.copies, OnServer(server));
  });
}

bool Placer::settled() const {
  return std::ranges::all_of(view_.placements, [](const fb::PlacementT& placement) {
    return std::ranges::all_of(placement.copies, &fb::Copy::in_sync) &&
           std::ranges::is_permutation(placement.copies, placement.target, {}, &fb::Copy::server);
  });
}

bool Placer::Responsive(int server) const {
  const cluster::MemberRecord& member = view_.Server(server);
  return cluster::Present(member) && !member.silent;
}

bool Placer::HasUsableCopy(const std::vector<fb::Copy>& copies) const {
  return std::ranges::any_of(
      copies, [this](const fb::Copy& copy) { return copy.in_sync() && Responsive(copy.server()); });
}

void Placer::Retarget() {
  const size_t partitions = view_.placements.size() / view_.layout.server_groups;
  for (int group = 0; group < view_.layout.server_groups; ++group) {
    std::map<int, std::string> hosts;
    for (const auto& [id, member] : view_.members) {
      if (id.role == Role::kWorker) break;
      if (member.group == group && id.role == Role::kServer &&
          member.standing == cluster::Standing::Active && !member.silent) {
        hosts[id.rank] = member.hostname;
      }
    }
    if (hosts.empty()) continue;
    // A partition whose copies are all on silent servers keeps its target until they return or die.
    std::vector<fb::PlacementT*> movable;
    std::vector<Target> targets;
    for (fb::PlacementT& placement :
         std::span(view_.placements).subspan(group * partitions, partitions)) {
      if (!placement.copies.empty() && !HasUsableCopy(placement.copies)) continue;
      movable.push_back(&placement);
      targets.push_back(placement.target);
    }
    Balance(hosts, view_.layout.replicas, targets);
    for (size_t i = 0; i < movable.size(); ++i) {
      if (std::exchange(movable[i]->target, targets[i]) != targets[i])
        movable[i]->version = journal_.ChangeView();
    }
  }
}

// A silent server may come back, so its in-sync copy is dropped only if another can take over.
std::vector<fb::Copy> Placer::Survivors(std::vector<fb::Copy> copies) const {
  const bool usable = HasUsableCopy(copies);
  std::erase_if(copies, [&](const fb::Copy& copy) {
    return !cluster::Present(view_.Server(copy.server())) ||
           (!Responsive(copy.server()) && (usable || !copy.in_sync()));
  });
  return copies;
}

// Sets the placement to `copies`, moved one step towards its target. One of them must be in sync.
void Placer::Advance(fb::PlacementT& placement, std::vector<fb::Copy> copies) {
  Target target = placement.target;
  std::erase_if(target, [this](int server) { return !Responsive(server); });
  const auto wanted = [&](const fb::Copy& copy) {
    return std::ranges::count(target, copy.server()) > 0;
  };
  std::erase_if(copies, [&](const fb::Copy& copy) { return !copy.in_sync() && !wanted(copy); });

  bool arrived = !target.empty();
  for (const int server : target) {
    const auto copy = std::ranges::find_if(copies, OnServer(server));
    arrived &= copy != copies.end() && copy->in_sync();
  }
  if (primaries_held_ && arrived && target[0] != copies[0].server() &&
      copies[0].ticket() == placement.copies[0].ticket()) {
    arrived = false;
  }
  if (arrived) std::erase_if(copies, std::not_fn(wanted));
  const auto primary = arrived ? std::ranges::find_if(copies, OnServer(target[0]))
                               : std::ranges::find_if(copies, &fb::Copy::in_sync);
  std::rotate(copies.begin(), primary, primary + 1);

  if (std::ranges::equal(copies, placement.copies, SameCopy)) return;
  if (copies[0].ticket() != placement.copies[0].ticket()) ++placement.epoch;
  placement.copies = std::move(copies);
  placement.version = journal_.ChangeView();
}

// The partitions with the fewest copies go first. Among those, one whose copy has just failed is
// last.
void Placer::StartCopies() {
  std::map<int, int> in_flight;
  std::vector<std::tuple<ptrdiff_t, uint64_t, uint32_t>> waiting;
  for (const fb::PlacementT& placement : view_.placements) {
    for (const fb::Copy& copy : placement.copies) {
      if (copy.in_sync()) continue;
      ++in_flight[copy.server()];
      ++in_flight[placement.copies[0].server()];
    }
    const auto lacks = [&](int server) {
      return std::ranges::none_of(placement.copies, OnServer(server));
    };
    if (std::ranges::any_of(placement.target, lacks) && HasUsableCopy(placement.copies)) {
      waiting.emplace_back(std::ranges::count_if(placement.copies, &fb::Copy::in_sync),
                           placement.version, placement.partition);
    }
  }
  std::ranges::sort(waiting);
  for (const auto& [copies, version, partition] : waiting) {
    fb::PlacementT& placement = view_.placements[partition];
    int& sending = in_flight[placement.copies[0].server()];
    for (const int server : placement.target) {
      if (std::max(sending, in_flight[server]) >= kCopiesInFlight || !Responsive(server) ||
          std::ranges::any_of(placement.copies, OnServer(server))) {
        continue;
      }
      ++sending;
      ++in_flight[server];
      placement.copies.push_back(NewCopy(server, false));
      placement.version = journal_.ChangeView();
    }
  }
}

fb::Copy Placer::NewCopy(int server, bool in_sync) {
  std::vector<int> load(view_.Server(server).lane_ports.size());
  for (const fb::PlacementT& placement : view_.placements) {
    for (const fb::Copy& copy : placement.copies) {
      if (copy.server() == server && copy.lane() < load.size()) ++load[copy.lane()];
    }
  }
  const auto lane = static_cast<uint16_t>(std::ranges::min_element(load) - load.begin());
  return {journal_.ChangeView(), server, lane, in_sync};
}

}  // namespace gradwire::scheduler
