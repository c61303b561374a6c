#include "scheduler/roster.h"

#include <iterator>

#include "base/text.h"

namespace gradwire::scheduler {

using cluster::MemberRecord;
using cluster::Standing;

Roster::Roster(cluster::View& view) : view_(view) {
  for (int rank = 0; rank < view.layout.servers; ++rank) missing_.insert({Role::kServer, rank});
  for (int rank = 0; rank < view.layout.workers; ++rank) missing_.insert({Role::kWorker, rank});
  for (const auto& [id, member] : view.members) Index(id, member, +1);
}

void Roster::Put(NodeId id, MemberRecord member) {
  if (const MemberRecord* old = view_.Find(id)) Index(id, *old, -1);
  Index(id, view_.members[id] = std::move(member), +1);
}

void Roster::Index(NodeId id, const MemberRecord& member, int sign) {
  const auto list = [sign](auto& index, const auto& key, bool listed) {
    if (listed && sign > 0) {
      index.insert(key);
    } else {
      index.erase(key);
    }
  };
  const bool server = id.role == Role::kServer;
  const bool unfinished = cluster::Belongs(member) && !member.finished;
  const bool original = id.rank < (server ? view_.layout.servers : view_.layout.workers);
  list(by_version_, std::pair(member.version, id), true);
  list(by_incarnation_, std::pair(member.incarnation, id), true);
  list(by_name_, std::pair(member.node_id, id), !member.node_id.empty());
  list(missing_, id, original && !cluster::Present(member));
  list(awaited_, id, member.standing == Standing::Awaited);
  list(unfinished_, id, unfinished);
  if (cluster::Belongs(member)) belonging_.at(static_cast<size_t>(id.role)) += sign;
  if (unfinished && server && member.silent) unfinished_silent_servers_ += sign;
  if (cluster::Present(member) && !member.silent) responsive_ += sign;
  int& unused = unused_rank_.at(static_cast<size_t>(id.role));
  while (view_.members.contains({id.role, unused})) ++unused;
}

std::optional<NodeId> Roster::WithIncarnation(uint64_t incarnation) const {
  const auto found = by_incarnation_.lower_bound({incarnation, {}});
  if (found == by_incarnation_.end() || found->first != incarnation) return {};
  return found->second;
}

std::optional<NodeId> Roster::WithName(Role role, const std::string& node_id) const {
  const auto found = by_name_.lower_bound({node_id, {role, 0}});
  if (found == by_name_.end() || found->first != node_id || found->second.role != role) return {};
  return found->second;
}

std::vector<NodeId> Roster::ChangedSince(uint64_t version) const {
  std::vector<NodeId> changed;
  for (auto next = by_version_.rbegin(); next != by_version_.rend() && next->first > version;
       ++next) {
    changed.push_back(next->second);
  }
  return changed;
}

fb::ChangesT Roster::ChangesFor(const Reader& reader) const {
  if (reader.version >= view_.summary.version && reader.adds.empty()) return {};
  std::set<NodeId> told;
  const auto tell = [&](NodeId id, uint64_t since) {
    const MemberRecord* member = view_.Find(id);
    if (member != nullptr && member->version > since) told.insert(id);
  };
  for (const auto& [id, member] : view_.members) {
    if (!cluster::KnownToAll(id) && !reader.adds.everyone) break;
    if (member.version > reader.version || !cluster::KnownToAll(id)) told.insert(id);
  }
  tell(reader.node, reader.version);
  for (const NodeId id : reader.follows.nodes) tell(id, reader.version);
  for (const NodeId id : reader.adds.nodes) tell(id, 0);

  const bool server = reader.node.role == Role::kServer;
  std::vector<fb::Departure> departures;
  if (server || reader.follows.everyone) {
    for (const NodeId id : ChangedSince(reader.version)) {
      if (reader.follows.everyone) told.insert(id);
      const MemberRecord& member = view_.members.at(id);
      // Dropped workers are left to the coordinator, since their last step may be half sent.
      if (server && id.role == Role::kWorker && member.finished)
        departures.emplace_back(id.rank, member.generation);
    }
  }
  fb::ChangesT changes = view_.Since(reader.version, {told.begin(), told.end()});
  changes.departures = std::move(departures);
  Summarize(*changes.summary);
  return changes;
}

void Roster::Summarize(fb::SummaryT& summary) const {
  summary.workers = belonging(Role::kWorker);
  summary.servers = belonging(Role::kServer);
  summary.troubled = responsive_ < summary.workers + summary.servers;
  const NodeId last = view_.members.empty() ? NodeId{} : view_.members.rbegin()->first;
  summary.worker_ranks = last.role == Role::kWorker ? last.rank + 1 : 0;

  // Join is given only the first few nodes, since it would go through all the rest to count them.
  constexpr size_t kNamed = 16;
  const auto& absent = summary.phase == cluster::Phase::Starting ? missing_ : unfinished_;
  summary.waits_for =
      Join(std::vector(absent.begin(), std::ranges::next(absent.begin(), kNamed, absent.end())));
  if (absent.size() > kNamed) summary.waits_for += StrCat(",+", absent.size() - kNamed);
}

}  // namespace gradwire::scheduler
