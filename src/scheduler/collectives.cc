#include "scheduler/collectives.h"

#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

bool Invited(uint8_t roles, int group, NodeId id, const cluster::MemberRecord& member) {
  return (roles >> static_cast<int>(id.role) & 1) != 0 && (group < 0 || group == member.group);
}

}  // namespace

void Collectives::Arrive(const Call& call, fb::ArrivalT arrival) {
  // In a job that has failed, nobody is to pass for want of the one that died.
  if (const Status failure = journal_.view().Failure(); !failure.ok())
    return journal_.Reply(call, failure);
  if (!Invited(arrival.roles, arrival.group, call.node(),
               journal_.view().members.at(call.node()))) {
    return journal_.Reply(call, Fail(Code::kInvalidArgument, call.node(), " is not in the role or ",
                                     "group that meets at ", Quote(arrival.name)));
  }
  const auto meeting = meetings_.try_emplace({arrival.name, arrival.roles, arrival.group}).first;
  meeting->second.arrivals[{call.node(), call.id}] = {call, true, std::move(arrival.value),
                                                      arrival.brief};
  TryToComplete(meeting);
}

void Collectives::Withdraw(const Call& call, const fb::ItemT& item) {
  for (auto& [key, meeting] : meetings_) {
    if (meeting.arrivals.erase({call.node(), item.number}) > 0)
      meeting.first_absent = std::min(meeting.first_absent, call.node());
  }
  std::erase_if(meetings_, [](const auto& entry) { return entry.second.arrivals.empty(); });
  // In case an attempt at the arrival is still under way.
  journal_.state().answers[call.node()].by_call.try_emplace(item.number,
                                                            Status(Code::kCancelled, "withdrawn"));
  journal_.Answer(call, Buffer());
}

void Collectives::OnMembersChanged() {
  const std::vector<NodeId> changed =
      journal_.roster().ChangedSince(std::exchange(reviewed_, journal_.view().summary.version));
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    auto& [key, meeting] = *next;
    for (const NodeId id : changed) {
      const cluster::MemberRecord& member = journal_.view().members.at(id);
      for (auto own = meeting.arrivals.lower_bound({id, 0});
           own != meeting.arrivals.end() && own->first.first == id;) {
        const bool stands =
            cluster::Present(member) && member.incarnation == own->second.call.origin.incarnation;
        own = stands ? std::next(own) : meeting.arrivals.erase(own);
      }
      if (IsAbsent(key, meeting, id)) meeting.first_absent = std::min(meeting.first_absent, id);
    }
    TryToComplete(next++);
  }
}

void Collectives::ReleaseHeld(Time time) {
  for (auto& [key, meeting] : meetings_) {
    std::string absent;
    for (auto& [who, arrived] : meeting.arrivals) {
      if (!arrived.held || arrived.call.received >= time) continue;
      if (absent.empty()) absent = Join(Absent(key, meeting, SIZE_MAX));
      journal_.AskAgain(arrived.call, absent.empty() ? "the end of the job" : absent);
      arrived.held = false;
    }
  }
}

bool Collectives::IsAbsent(const Key& key, const Meeting& meeting, NodeId id) const {
  const cluster::MemberRecord& member = journal_.view().members.at(id);
  if (!Invited(std::get<1>(key), std::get<2>(key), id, member)) return false;
  const auto first = meeting.arrivals.lower_bound({id, 0});
  const bool arrived = first != meeting.arrivals.end() && first->first.first == id;
  return !arrived && cluster::Belongs(member) && !member.finished;
}

std::vector<NodeId> Collectives::Absent(const Key& key, const Meeting& meeting, size_t most) const {
  const auto& members = journal_.view().members;
  std::vector<NodeId> absent;
  for (auto next = members.lower_bound(meeting.first_absent);
       next != members.end() && absent.size() < most; ++next) {
    if (IsAbsent(key, meeting, next->first)) absent.push_back(next->first);
  }
  return absent;
}

void Collectives::TryToComplete(std::map<Key, Meeting>::iterator found) {
  auto& [key, meeting] = *found;
  while (!meeting.arrivals.empty()) {
    if (const std::vector<NodeId> absent = Absent(key, meeting, 1); !absent.empty()) {
      meeting.first_absent = absent.front();
      return;
    }
    Complete(meeting);
  }
  meetings_.erase(found);
}

// Answers the first arrival of each node.
void Collectives::Complete(Meeting& meeting) {
  fb::GatheredT all;
  fb::GatheredT brief;
  std::vector<std::pair<Call, bool>> calls;
  for (auto first = meeting.arrivals.begin(); first != meeting.arrivals.end();) {
    const NodeId node = first->first.first;
    fb::ContributionT& own = *all.contributions.emplace_back(std::make_unique<fb::ContributionT>());
    own.node = wire::PackNode(node);
    own.value = std::move(first->second.value);
    if (brief.contributions.empty() ||
        (brief.contributions.size() == 1 && own.value != brief.contributions[0]->value)) {
      brief.contributions.push_back(std::make_unique<fb::ContributionT>(own));
    }
    calls.emplace_back(first->second.call, first->second.brief);
    meeting.arrivals.erase(first);
    first = meeting.arrivals.lower_bound({{node.role, node.rank + 1}, 0});
  }
  meeting.first_absent = {};
  const Buffer long_answer = wire::Pack(all);
  const Buffer brief_answer = wire::Pack(brief);
  for (const auto& [call, briefly] : calls)
    journal_.Answer(call, briefly ? brief_answer : long_answer);
}

}  // namespace gradwire::scheduler
