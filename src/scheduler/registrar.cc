#include "scheduler/registrar.h"

#include <algorithm>

#include "base/limits.h"
#include "cluster/scheduler_client.h"
#include "settings/values.h"
#include "wire/codec.h"

namespace gradwire::scheduler {

using cluster::MemberRecord;
using cluster::Phase;

void Registrar::Register(const Inquiry& call, const fb::RegistrationT& registration) {
  if (!registration.member || !registration.layout) {
    return journal_.Reply(call, Status(Code::kInvalidArgument, "the registration is malformed"));
  }
  const Time now = call.received;
  if (now - swept_ > config_.heartbeat_timeout) {
    swept_ = now;
    std::erase_if(first_seen_,
                  [&](const auto& seen) { return now - seen.second > config_.lost_timeout; });
  }
  Candidate candidate{*registration.member, registration.any_rank,
                      first_seen_.try_emplace(call.origin.incarnation, now).first->second};
  candidate.member.incarnation = call.origin.incarnation;
  if (const Status fits = Check(registration); !fits.ok())
    return Respond(call, candidate.member, fits);
  const std::string& folder = config_.checkpoint_dir;
  const bool marked = !folder.empty() && registration.mark.starts_with(folder + "/");
  marked ? LookForMark(call, candidate, registration.mark.substr(folder.size() + 1))
         : Probe(call, candidate);
}

// Checks that checkpoint_dir is shared. The server may retry, since NFS is slow to show new files.
void Registrar::LookForMark(const Inquiry& call, const Candidate& candidate,
                            const std::string& mark) {
  const auto conclude = [this, call, candidate](bool seen) {
    if (seen) return Probe(call, candidate);
    const std::string cause =
        StrCat("checkpoint_dir is not shared: the scheduler does not see what a server on ",
               candidate.member.hostname, " has written to ", config_.checkpoint_dir);
    if (endpoint_.loop().Now() - candidate.first_seen < 2 * config_.heartbeat_timeout)
      return Respond(call, candidate.member, Status(Code::kUnavailable, cause));
    const Status error = Fail(Code::kFailedPrecondition, cause,
                              "; use a folder that every host mounts at that path");
    Respond(call, candidate.member, error);
    if (view_.summary.phase == Phase::Starting) listeners_.cannot_start(error);
  };
  endpoint_.world().OnDisk(config_.checkpoint_dir, [this, mark, conclude] {
    const auto names = endpoint_.world().disk.List(config_.checkpoint_dir);
    const bool seen = names.ok() && std::ranges::count(*names, mark) > 0;
    endpoint_.loop().Post([conclude, seen] { conclude(seen); });
  });
}

void Registrar::Probe(const Inquiry& call, const Candidate& candidate) {
  endpoint_.loop().transport().Probe(cluster::InboxOf(candidate.member).address,
                                     [this, call, candidate](net::Reach reach) {
                                       Respond(call, candidate.member, Admit(candidate, reach));
                                     });
}

Status Registrar::Check(const fb::RegistrationT& registration) const {
  const MemberRecord& member = *registration.member;
  const NodeId id = wire::UnpackNode(member.node);
  if (id.role == Role::kScheduler || id.rank >= limits::kNodesPerRole ||
      (id.role == Role::kServer) == member.lane_ports.empty() ||
      member.lane_ports.size() > limits::kLanes ||
      std::max(member.node_id.size(), member.hostname.size()) > limits::kNameBytes) {
    return {Code::kInvalidArgument, "the registration is malformed"};
  }
  GW_RETURN_IF_ERROR(Address::Parse(cluster::InboxOf(member).address.ToString()));
  if (!registration.launch.empty() && !config_.launch.empty() &&
      registration.launch != config_.launch) {
    return Fail(Code::kFailedPrecondition, "this ", ToString(id.role), " is of the launch ",
                Excerpt(registration.launch), ", and the scheduler at that address is of another, ",
                Excerpt(config_.launch), "; give each job a port of its own in --scheduler");
  }
  // A node that joins later need not know how the job began.
  if (view_.summary.phase != Phase::Starting) return {};
  const auto describe = [](const cluster::Layout& layout) {
    return StrCat("workers=", layout.workers, " servers=", layout.servers,
                  " worker_groups=", layout.worker_groups, " server_groups=", layout.server_groups);
  };
  if (describe(*registration.layout) == describe(view_.layout)) return {};
  return Fail(Code::kFailedPrecondition, "this ", ToString(id.role), " has ",
              describe(*registration.layout), ", but the scheduler has ", describe(view_.layout),
              "; give every node the same counts");
}

Result<NodeId> Registrar::PickRank(const Candidate& candidate) {
  const NodeId asked = wire::UnpackNode(candidate.member.node);
  const bool starting = view_.summary.phase == Phase::Starting;
  const int count = asked.role == Role::kServer ? view_.layout.servers : view_.layout.workers;
  const Status surplus = Fail(Code::kFailedPrecondition, "the job has ", count, " ",
                              ToString(asked.role), count == 1 ? "" : "s", " and no place for ",
                              candidate.any_rank ? "another" : asked.ToString());
  if (!candidate.any_rank) return starting && asked.rank >= count ? Result<NodeId>(surplus) : asked;

  const Roster& roster = journal_.roster();
  if (const auto named = roster.WithName(asked.role, candidate.member.node_id)) return *named;
  if (const auto number = ParseInteger(candidate.member.node_id); number >= count) {
    const NodeId own{asked.role, *number};
    if (starting) return PickRankInOrder(asked.role, *number);
    if (*number < limits::kNodesPerRole && view_.Find(own) == nullptr) return own;
  }
  const int unused = roster.unused_rank(asked.role);
  const bool room = starting ? unused < count : asked.role == Role::kServer;
  if (room && unused < limits::kNodesPerRole) return NodeId{asked.role, unused};
  const std::set<NodeId>& vacant = starting ? roster.missing() : roster.awaited();
  const auto first = vacant.lower_bound({asked.role, 0});
  return first != vacant.end() && first->role == asked.role ? Result<NodeId>(*first) : surplus;
}

// Ranks a node whose numeric node_id is too high to be a rank. Other nodes' ids may be valid ranks,
// so it waits until all have come. The vacant ranks then go out in the order of the ids.
Result<NodeId> Registrar::PickRankInOrder(Role role, int number) {
  std::set<int>& numbers = numbered_[role];
  std::vector<NodeId> vacant;
  std::ranges::copy_if(journal_.roster().missing(), std::back_inserter(vacant),
                       [role](NodeId id) { return id.role == role; });
  if (numbers.size() < vacant.size()) numbers.insert(number);
  if (numbers.size() < vacant.size())
    return Fail(Code::kUnavailable, "its rank depends on the ids of the other ", ToString(role),
                "s");
  const auto place = static_cast<size_t>(std::distance(numbers.begin(), numbers.find(number)));
  if (place < vacant.size()) return vacant[place];
  return Fail(Code::kFailedPrecondition, "the job has no place for another ", ToString(role));
}

Result<Buffer> Registrar::Admit(Candidate candidate, net::Reach reach) {
  MemberRecord& member = candidate.member;
  if (const auto known = journal_.roster().WithIncarnation(member.incarnation))
    return Welcome(view_.members.at(*known));
  GW_ASSIGN(const NodeId id, PickRank(candidate));
  const bool starting = view_.summary.phase == Phase::Starting;
  if (reach != net::Reach::kListening) {
    const std::string address = cluster::InboxOf(member).address.ToString();
    const std::string cause = StrCat(id, " on ", member.hostname, " advertises ", address,
                                     ", which the scheduler cannot reach");
    if (endpoint_.loop().Now() - candidate.first_seen < config_.heartbeat_timeout / 2) {
      return Status(Code::kUnavailable, cause);
    }
    endpoint_.world().log.Error("unreachable", {{"peer", id}, {"address", address}});
    const Status error = Fail(Code::kFailedPrecondition, cause,
                              "; set its advertise_host or interface, or open the port");
    if (starting) listeners_.cannot_start(error);
    return error;
  }
  GW_RETURN_IF_ERROR(Evict(id, candidate));
  if (view_.summary.phase > Phase::Running) return cluster::EndCause(view_.Failure());
  if (id.role == Role::kWorker && hold_.use_count() > 1)
    return Status(Code::kUnavailable, "the workers' steps are being moved");

  const MemberRecord* previous = view_.Find(id);
  member.node = wire::PackNode(id);
  member.generation = previous != nullptr ? previous->generation + 1 : 1;
  member.group = PickGroup(id);
  member.standing = fb::Standing::Active;
  member.silent = member.finished = false;
  member.late = !starting;
  member.readmitted = previous != nullptr && previous->standing == fb::Standing::Left;
  journal_.ChangeMember(id, [&](MemberRecord& record) { record = member; });
  journal_.state().answers.erase(id);
  journal_.Change().answers.insert(id);
  first_seen_.erase(member.incarnation);
  if (const auto number = ParseInteger(member.node_id)) numbered_[id.role].erase(*number);
  listeners_.admitted(id);
  return Welcome(view_.members.at(id));
}

Buffer Registrar::Welcome(const MemberRecord& member) const {
  fb::WelcomeT welcome;
  welcome.member = std::make_unique<MemberRecord>(member);
  welcome.recoverable = !config_.recovery_path.empty();
  return wire::Pack(welcome);
}

// Frees the rank `id` if the candidate is a restart of its holder, and fails if it is a duplicate.
Status Registrar::Evict(NodeId id, const Candidate& candidate) {
  const MemberRecord* holder = view_.Find(id);
  if (holder == nullptr || !cluster::Present(*holder)) return {};
  if (holder->silent ||
      cluster::InboxOf(*holder).address == cluster::InboxOf(candidate.member).address) {
    listeners_.superseded(id);
    return {};
  }
  liveness_.Probe(id);
  const Duration margin = 2 * cluster::HeartbeatInterval(config_.heartbeat_timeout);
  const bool alive = liveness_.LastHeard(id) > candidate.first_seen + margin;
  return Fail(alive ? Code::kAlreadyExists : Code::kUnavailable, id,
              " is already running, as process ", holder->pid, " on ", holder->hostname,
              "; give each node its own rank");
}

int Registrar::PickGroup(NodeId id) const {
  const cluster::Layout& layout = view_.layout;
  if (id.role == Role::kWorker) return cluster::WorkerGroup(layout, id.rank);
  if (id.rank < layout.servers) {
    return static_cast<int>(int64_t{id.rank} * layout.server_groups / layout.servers);
  }
  std::vector<int> sizes(layout.server_groups);
  for (const NodeId server : view_.Nodes(Role::kServer)) ++sizes.at(view_.Find(server)->group);
  return static_cast<int>(std::ranges::min_element(sizes) - sizes.begin());
}

void Registrar::Respond(const Inquiry& call, const MemberRecord& member, Result<Buffer> result) {
  if (!result.ok() && result.status().code() != Code::kUnavailable) {
    endpoint_.world().log.Repeating(
        LogLevel::kWarning, "node_refused",
        {{"host", member.hostname}, {"pid", member.pid}, {"cause", result.status().message()}});
  }
  journal_.Reply(call, std::move(result));
}

}  // namespace gradwire::scheduler
