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
  meeting->second[{call.node(), call.id}] = {call, true, std::move(arrival.value)};
  TryToComplete(meeting);
}

void Collectives::Withdraw(const Call& call, const fb::ItemT& item) {
  for (auto& [key, meeting] : meetings_) meeting.erase({call.node(), item.number});
  std::erase_if(meetings_, [](const auto& entry) { return entry.second.empty(); });
  // In case an attempt at the arrival is still under way.
  journal_.state().answers[call.node()].by_call.try_emplace(item.number,
                                                            Status(Code::kCancelled, "withdrawn"));
  journal_.Answer(call, Buffer());
}

void Collectives::OnMembersChanged() {
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    const auto meeting = next++;
    std::erase_if(meeting->second, [this](const auto& entry) {
      const cluster::MemberRecord& member = journal_.view().members.at(entry.first.first);
      return !cluster::Present(member) ||
             member.incarnation != entry.second.call.origin.incarnation;
    });
    TryToComplete(meeting);
  }
}

void Collectives::ReleaseHeld(Time time) {
  for (auto& [key, meeting] : meetings_) {
    std::string absent;
    for (auto& [who, arrived] : meeting) {
      if (!arrived.held || arrived.call.received >= time) continue;
      if (absent.empty()) absent = Join(Absent(key, meeting));
      journal_.AskAgain(arrived.call, absent.empty() ? "the end of the job" : absent);
      arrived.held = false;
    }
  }
}

std::vector<NodeId> Collectives::Absent(const Key& key, const Meeting& meeting) const {
  std::vector<NodeId> absent;
  for (const auto& [id, member] : journal_.view().members) {
    if (!Invited(std::get<1>(key), std::get<2>(key), id, member)) continue;
    const auto first = meeting.lower_bound({id, 0});
    const bool arrived = first != meeting.end() && first->first.first == id;
    if (!arrived && cluster::Belongs(member) && !member.finished) absent.push_back(id);
  }
  return absent;
}

void Collectives::TryToComplete(std::map<Key, Meeting>::iterator found) {
  Meeting& meeting = found->second;
  while (!meeting.empty() && Absent(found->first, meeting).empty()) {
    fb::GatheredT gathered;
    std::vector<Call> calls;
    for (auto first = meeting.begin(); first != meeting.end();) {
      const NodeId node = first->first.first;
      auto& contribution =
          gathered.contributions.emplace_back(std::make_unique<fb::ContributionT>());
      contribution->node = wire::PackNode(node);
      contribution->value = std::move(first->second.value);
      calls.push_back(first->second.call);
      meeting.erase(first);
      first = meeting.lower_bound({{node.role, node.rank + 1}, 0});
    }
    const Buffer answer = wire::Pack(gathered);
    for (const Call& call : calls) journal_.Answer(call, answer);
  }
  if (meeting.empty()) meetings_.erase(found);
}

}  // namespace gradwire::scheduler
