#include "scheduler/meetings.h"

#include <algorithm>
#include <ranges>

#include "cluster/meeting_client.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

using fb::Purpose;

// An align or a restore changes every worker's step, so no worker can skip one.
bool Skippable(Purpose purpose) { return purpose != Purpose::Align && purpose != Purpose::Restore; }

Buffer PackConclusion(fb::ConclusionT conclusion, bool repeated = false) {
  fb::GatheredT gathered;
  gathered.conclusion = std::make_unique<fb::ConclusionT>(std::move(conclusion));
  gathered.repeated = gathered.opening = repeated;
  return wire::Pack(gathered);
}

Result<Buffer> AnswerAgain(const fb::PassedMeetingT& passed) {
  const Buffer aligned = Buffer::Copy(wire::ToText(passed.answer));
  auto gathered = wire::Unpack<fb::GatheredT>(aligned.text());
  if (!gathered.ok()) {
    return Fail(Code::kFailedPrecondition, "the job has passed ", Quote(passed.name),
                ", and what it gathered was too large to keep for a restarted worker");
  }
  gathered->repeated = true;
  gathered->opening = passed.opening;
  gathered->number = passed.number;
  return wire::Pack(*gathered);
}

}  // namespace

void Meetings::SetHost(Host host) {
  host_ = std::move(host);
  Key key;
  std::vector<Place> passing;
  for (const auto& participant : journal_.state().course.participants) {
    const NodeId id = wire::UnpackNode(participant->node);
    if (!participant->arrival || !participant->arrival->report || view_.Find(id) == nullptr)
      continue;
    const fb::ArrivalT& arrival = *participant->arrival;
    key = {arrival.name, arrival.roles, arrival.group, Purpose::Restore};
    // There is no open call, but the answer is stored under the call's id for the worker's retry.
    meetings_[key]
        .arrivals[passing.emplace_back(Place{id, participant->generation, participant->call})] = {
        .call = {.origin = {.sender = id}, .id = participant->call},
        .arrival = arrival,
        .held = false};
  }
  if (passing.empty()) return;
  if (view_.summary.phase == cluster::Phase::Running) return Pass(key, passing);
  meetings_.clear();
}

void Meetings::Arrive(const Inquiry& call, fb::ArrivalT arrival) {
  Enter(call, std::move(arrival));
  ReviewDoubts();
}

void Meetings::Enter(const Inquiry& call, fb::ArrivalT arrival) {
  Key key{arrival.name, arrival.roles, arrival.group, arrival.purpose};
  const Place place{call.node(), view_.members.at(call.node()).generation, call.id};
  Arrived arrived{call, std::move(arrival)};
  doubts_.erase(place);
  if (AnswerAtOnce(key, place, arrived)) return;
  // SeparateTentative may have moved an earlier attempt at this call to a meeting of its own.
  key.alone = call.node();
  if (!meetings_.contains(key) || !meetings_.at(key).arrivals.contains(place)) key.alone.reset();
  Arrivals& arrivals = meetings_[key].arrivals;
  // This arrival replaces the same one from an earlier process of the rank.
  for (auto own = arrivals.lower_bound({place.node});
       own != arrivals.end() && own->first < place;) {
    const fb::ArrivalT& earlier = own->second.arrival;
    const bool same = !Live(own->first) && earlier.turns == arrived.arrival.turns &&
                      earlier.subject == arrived.arrival.subject && !meetings_.at(key).serving;
    own = same ? arrivals.erase(own) : std::next(own);
  }
  arrivals[place] = std::move(arrived);
  Review(key);
}

bool Meetings::AnswerAtOnce(const Key& key, const Place& place, Arrived& arrived) {
  const Inquiry& call = arrived.call;
  const fb::ArrivalT& arrival = arrived.arrival;
  const auto reply = [&](Result<Buffer> answer) {
    journal_.Reply(call, std::move(answer));
    return true;
  };
  // In a failed job, a meeting must not pass just because the dead node is no longer waited for.
  if (const Status failure = view_.Failure(); !failure.ok()) return reply(failure);
  if (!InScope(key, call.node())) {
    return reply(Fail(Code::kInvalidArgument, call.node(), " is not in the role or group that ",
                      "meets at ", Quote(arrival.name)));
  }
  if (key.purpose != Purpose::Barrier &&
      (key.purpose > Purpose::MAX || !arrival.report || !host_ ||
       key.roles != cluster::RoleBit(Role::kWorker) || view_.placements.empty())) {
    return reply(
        Status(Code::kInvalidArgument, "that is only for the workers of a job with tables"));
  }
  History::Match match = history_.Find(call.node(), arrival);
  if (match.doubtful) {
    auto& [generation, since] = doubted_since_[call.node()];
    if (std::exchange(generation, place.generation) != place.generation) since = call.received;
    const uint64_t passed = match.repeated->number;
    const bool idle = key.purpose == Purpose::Align && !arrival.report->underway;
    if (idle || SiteMatches(key, arrival)) {
      match = {};
    } else if (call.received - since < doubt_limit_ &&
               !NobodyWillCome(key, call.node(), arrival.step, passed, /*reviewed=*/true)) {
      doubts_[place] = {call, arrival, passed};
      return true;
    }
  }
  if (match.repeated != nullptr) return reply(AnswerAgain(*match.repeated));
  arrived.tentative = match.tentative;
  if (!arrival.report || !arrival.report->underway) return false;
  if (key.purpose == Purpose::Align) return reply(PackConclusion({.again = true}));
  // The program restores only if there is a checkpoint, and at the job's start there was none.
  const bool others_restore = journal_.state().course.restoring != 0 || meetings_.contains(key);
  if (key.purpose != Purpose::Restore || arrival.repeat != 0 || others_restore) return false;
  return reply(PackConclusion({}, /*repeated=*/true));
}

bool Meetings::SiteMatches(const Key& key, const fb::ArrivalT& arrival) const {
  const auto meeting = meetings_.find(key);
  return meeting != meetings_.end() &&
         std::ranges::any_of(meeting->second.arrivals, [&](const auto& entry) {
           return Live(entry.first) && entry.second.arrival.site == arrival.site;
         });
}

bool Meetings::NobodyWillCome(const Key& key, NodeId participant, uint64_t step, uint64_t passed,
                              bool reviewed) const {
  bool all_wait = reviewed;
  for (const NodeId id : std::views::keys(view_.members)) {
    if (id == participant || id.role != Role::kWorker || !Required(key, id)) continue;
    bool waits = std::ranges::any_of(doubts_, [&](const auto& entry) {
      const auto& [place, doubt] = entry;
      return place.node == id && Live(place) &&
             std::pair(doubt.arrival.step, doubt.passed) >= std::pair(step, passed);
    });
    for (const auto& [other_key, other] : meetings_) {
      const auto* there = other_key.alone ? nullptr : FirstLive(other, id);
      if (there != nullptr && there->second.arrival.step > step) return true;
      waits |= there != nullptr && !other.serving;
    }
    if (step_of_(id) > step) return true;
    all_wait &= waits;
  }
  return all_wait;
}

void Meetings::ReviewDoubts() {
  for (const auto& [place, doubt] : std::map(doubts_)) {
    doubts_.erase(place);
    if (Live(place)) Enter(doubt.call, doubt.arrival);
  }
}

void Meetings::Withdraw(const Inquiry& call, const fb::ItemT& item) {
  const Place place{call.node(), view_.members.at(call.node()).generation, item.number};
  doubts_.erase(place);
  for (auto& [key, meeting] : meetings_) {
    if (meeting.arrivals.erase(place) > 0)
      meeting.first_absent = std::min(meeting.first_absent, call.node());
  }
  std::erase_if(meetings_, [](const auto& entry) {
    return entry.second.arrivals.empty() && !entry.second.serving;
  });
  // An attempt at the arrival may still be on its way, and must find the call answered.
  journal_.state().answers[call.node()].by_call.try_emplace(item.number,
                                                            Status(Code::kCancelled, "withdrawn"));
  journal_.Answer(call, Buffer());
}

void Meetings::OnResumed(const Inquiry& call, const fb::ResumedT& resumed) {
  // A rank that is still before its first step cannot have skipped a meeting.
  if (resumed.turns > 0 || resumed.step > 0) history_.AddResumption(call.node(), resumed.step);
  journal_.Answer(call, wire::Pack(history_.PrologueOf(call.node(), resumed.turns > 0)));
}

void Meetings::OnMembersChanged() {
  const std::vector<NodeId> changed =
      journal_.roster().ChangedSince(std::exchange(reviewed_, view_.summary.version));
  std::vector<Key> keys;
  for (auto& [key, meeting] : meetings_) {
    keys.push_back(key);
    for (const NodeId id : changed) {
      const bool may_return = cluster::Belongs(view_.members.at(id)) && id.role == Role::kWorker &&
                              Skippable(key.purpose);
      for (auto own = meeting.arrivals.lower_bound({id});
           own != meeting.arrivals.end() && own->first.node == id;) {
        const bool kept = (may_return && !own->second.tentative) || Live(own->first);
        own = kept ? std::next(own) : meeting.arrivals.erase(own);
      }
      if (FirstLive(meeting, id) == nullptr)
        meeting.first_absent = std::min(meeting.first_absent, id);
    }
  }
  for (const Key& key : keys) Review(key);
}

void Meetings::Tick(Time time) {
  const bool saving = std::ranges::any_of(
      meetings_, [](const auto& entry) { return entry.first.purpose == Purpose::Save; });
  if ((saving || !history_.resumptions().empty()) && view_.Failure().ok()) {
    const auto keys = std::views::keys(meetings_);
    const std::vector all(keys.begin(), keys.end());
    for (const Key& key : all) Review(key);
    for (const Key& key : all) SeparateTentative(key, /*reviewed=*/true);
  }
  ReviewDoubts();
  std::erase_if(doubts_, [&](const auto& entry) {
    const Inquiry& call = entry.second.call;
    if (call.received < time) journal_.AskAgain(call, "the other workers");
    return call.received < time;
  });
  for (auto& [key, meeting] : meetings_) {
    std::string absent;
    for (auto& [place, arrived] : meeting.arrivals) {
      if (!arrived.held || arrived.call.received >= time || !Live(place)) continue;
      if (absent.empty()) absent = meeting.serving ? "the servers" : Join(Absent(key, meeting));
      journal_.AskAgain(arrived.call, absent.empty() ? "the end of the job" : absent);
      arrived.held = false;
    }
  }
}

Meetings::Waits Meetings::CurrentWaits() const {
  Waits all;
  for (const auto& [key, meeting] : meetings_) {
    if (meeting.serving) continue;
    uint64_t step = UINT64_MAX;
    for (const auto& [place, arrived] : meeting.arrivals) {
      if (!Live(place)) continue;
      step = std::min(step, arrived.arrival.step);
      if (!arrived.arrival.limited)
        all.waits.push_back({place.node, place.call, &arrived.arrival, all.absent.size()});
    }
    std::vector<NodeId>& absent = all.absent.emplace_back(Absent(key, meeting));
    // A worker that has gone on and may skip the meeting is absent only once the others have come.
    const auto may_skip = [&, &at = key, &there = meeting](NodeId id) {
      return MaySkip(at, id) && HasGoneOn(id, step, at, there);
    };
    if (!std::ranges::all_of(absent, may_skip)) std::erase_if(absent, may_skip);
  }
  return all;
}

bool Meetings::InScope(const Key& key, NodeId id) const {
  const cluster::MemberRecord& member = view_.members.at(id);
  return (key.roles & cluster::RoleBit(id.role)) != 0 &&
         (key.group < 0 || key.group == member.group) && key.alone.value_or(id) == id;
}

bool Meetings::Required(const Key& key, NodeId id) const {
  return InScope(key, id) && cluster::Belongs(view_.members.at(id)) &&
         !view_.members.at(id).finished;
}

bool Meetings::MaySkip(const Key& key, NodeId id) const {
  return Skippable(key.purpose) && history_.resumptions().contains(id);
}

bool Meetings::Live(const Place& place) const {
  const cluster::MemberRecord& member = view_.members.at(place.node);
  return cluster::Present(member) && member.generation == place.generation;
}

const Meetings::Arrivals::value_type* Meetings::FirstLive(const Meeting& meeting, NodeId id) const {
  const auto first = meeting.arrivals.lower_bound({id, view_.members.at(id).generation});
  const bool found = first != meeting.arrivals.end() && first->first.node == id;
  return found && Live(first->first) ? &*first : nullptr;
}

std::vector<NodeId> Meetings::Absent(const Key& key, const Meeting& meeting) const {
  std::vector<NodeId> absent;
  for (const auto& [id, member] : view_.members) {
    if (Required(key, id) && FirstLive(meeting, id) == nullptr) absent.push_back(id);
  }
  return absent;
}

bool Meetings::SkippedByLeaver(uint64_t step) const {
  return std::ranges::any_of(history_.resumptions(), [&](const auto& entry) {
    const cluster::MemberRecord* member = view_.Find(entry.first);
    return member != nullptr && (member->finished || !cluster::Belongs(*member)) &&
           entry.second.contains(step);
  });
}

bool Meetings::HasGoneOn(NodeId id, uint64_t step, const Key& key, const Meeting& meeting) const {
  if (std::max(step_of_(id), *history_.resumptions().at(id).rbegin()) > step) return true;
  return std::ranges::any_of(meetings_, [&](const auto& other) {
    if (other.first == key || FirstLive(other.second, id) == nullptr) return false;
    return std::ranges::any_of(std::views::keys(meeting.arrivals), [&](const Place& place) {
      return Live(place) && InScope(other.first, place.node) &&
             FirstLive(other.second, place.node) == nullptr;
    });
  });
}

std::optional<std::vector<Meetings::Place>> Meetings::ReadyToPass(const Key& key,
                                                                  Meeting& meeting) const {
  const auto& members = view_.members;
  for (auto next = members.lower_bound(meeting.first_absent); next != members.end(); ++next) {
    const NodeId id = meeting.first_absent = next->first;
    if (Required(key, id) && !MaySkip(key, id) && FirstLive(meeting, id) == nullptr) return {};
  }

  // The arrival with the lowest step sets the meeting's step and subject. Among equals, one from a
  // worker that did not resume at that step is preferred.
  const auto resumed_at = [&](NodeId id, uint64_t step) {
    return MaySkip(key, id) && history_.resumptions().at(id).contains(step);
  };
  std::vector<const Arrivals::value_type*> firsts;
  for (const auto& entry : meeting.arrivals) {
    if (FirstLive(meeting, entry.first.node) == &entry) firsts.push_back(&entry);
  }
  if (firsts.empty()) return {};
  const fb::ArrivalT& earliest = std::ranges::min(firsts, {}, [&](const auto* entry) {
                                   const uint64_t step = entry->second.arrival.step;
                                   return std::pair(step, resumed_at(entry->first.node, step));
                                 })->second.arrival;
  const uint64_t step = earliest.step;
  // If workers have come at different steps, a step does not identify a place in the program.
  const bool same_step = std::ranges::all_of(firsts, [&](const auto* entry) {
    return entry->second.arrival.step == step || resumed_at(entry->first.node, step);
  });

  // Whether the arrival that a worker left here when it died in step `at` belongs to a later
  // meeting than this one, or to an earlier one that all have skipped.
  const auto of_other_step = [&](NodeId id, uint64_t at) {
    if (at >= step) return at > step && same_step && resumed_at(id, step);
    return std::ranges::all_of(
        firsts, [&](const auto* entry) { return resumed_at(entry->first.node, at); });
  };

  // A restarted worker that has gone on passes with the arrival of its dead process if there is
  // one. Otherwise it is left out, if it resumed at this step.
  std::map<NodeId, Place> passing;
  for (const auto* entry : firsts) passing[entry->first.node] = entry->first;
  for (const auto& [id, steps] : history_.resumptions()) {
    if (!members.contains(id) || !MaySkip(key, id) || !Required(key, id)) continue;
    const auto* live = FirstLive(meeting, id);
    auto own = meeting.arrivals.lower_bound({id});
    const auto dead = [&, node = id] {
      return own != meeting.arrivals.end() && own->first.node == node && &*own != live;
    };
    while (dead() && of_other_step(id, own->second.arrival.step)) ++own;
    const bool died_here = dead();
    const uint64_t from = died_here ? own->second.arrival.step : step;
    const fb::ArrivalT* now = live != nullptr ? &live->second.arrival : nullptr;
    const bool attends = now != nullptr && now->step == step && now->subject == earliest.subject;
    const bool gone_on = now != nullptr ? died_here || !attends : HasGoneOn(id, from, key, meeting);
    if (gone_on && died_here) {
      passing[id] = own->first;
    } else if (gone_on && same_step && steps.contains(step)) {
      passing.erase(id);
    } else if (now == nullptr) {
      return {};
    }
  }
  const auto places = std::views::values(passing);
  return std::vector(places.begin(), places.end());
}

void Meetings::SeparateTentative(const Key& key, bool reviewed) {
  const auto found = meetings_.find(key);
  if (key.purpose != Purpose::Save || key.alone || found == meetings_.end() ||
      found->second.serving)
    return;
  std::vector<Place> leaving;
  for (const auto& [place, arrived] : found->second.arrivals) {
    // With UINT64_MAX, a worker in doubt at this step does not count as waiting: it may yet come.
    if (arrived.tentative &&
        NobodyWillCome(key, place.node, arrived.arrival.step, UINT64_MAX, reviewed))
      leaving.push_back(place);
  }
  for (const Place& place : leaving) {
    Key own = key;
    own.alone = place.node;
    meetings_[own].arrivals.insert(found->second.arrivals.extract(place));
    found->second.first_absent = {};
    Review(own);
  }
}

void Meetings::Review(const Key& key) {
  SeparateTentative(key, /*reviewed=*/false);
  for (auto found = meetings_.find(key); found != meetings_.end() && !found->second.serving;
       found = meetings_.find(key)) {
    if (found->second.arrivals.empty()) {
      meetings_.erase(found);
    } else if (const auto passing = ReadyToPass(key, found->second)) {
      Pass(key, *passing);
    } else {
      return;
    }
  }
}

void Meetings::Pass(const Key& key, const std::vector<Place>& passing) {
  Meeting& meeting = meetings_.at(key);
  fb::PassedMeetingT record{
      .name = key.name, .roles = key.roles, .group = key.group, .purpose = key.purpose};
  fb::GatheredT whole;
  fb::GatheredT brief;
  bool all_brief = true;
  const bool all_tentative = std::ranges::all_of(
      passing, [&](const Place& place) { return meeting.arrivals.at(place).tentative; });
  const auto step_at = [&](const Place& place) { return meeting.arrivals.at(place).arrival.step; };
  const bool same_step = std::ranges::all_of(
      passing, [&](const Place& place) { return step_at(place) == step_at(passing.front()); });
  std::vector<Participant> participants;
  for (const Place& place : passing) {
    const fb::ArrivalT& arrival = meeting.arrivals.at(place).arrival;
    record.subject = arrival.subject;
    record.nodes.push_back(wire::PackNode(place.node));
    record.turns.push_back(arrival.turns);
    record.steps.push_back(arrival.step);
    record.sites.push_back(arrival.site);
    record.overwrote.push_back(arrival.overwrote);
    record.trained |= arrival.trained;
    all_brief &= arrival.brief;
    if (key.purpose != Purpose::Barrier) {
      if (Live(place) || key.purpose == Purpose::Restore)
        participants.push_back(
            {place.node, arrival, all_tentative || (same_step && SkippedByLeaver(arrival.step))});
      continue;
    }
    const fb::ContributionT& own = wire::Append(
        whole.contributions, {.node = wire::PackNode(place.node), .value = arrival.value});
    if (brief.contributions.empty() ||
        (brief.contributions.size() == 1 && own.value != brief.contributions[0]->value)) {
      wire::Append(brief.contributions, own);
    }
  }
  for (const Place& place : passing) {
    // The others have passed the meetings of earlier steps, so this worker need skip none of them.
    if (Live(place) && passing.size() > 1) ForgetRestarts(place.node, step_at(place));
    // The worker's older arrivals from dead processes were at meetings that all have skipped.
    if (!Live(place))
      meeting.arrivals.erase(meeting.arrivals.lower_bound({place.node}),
                             meeting.arrivals.find(place));
  }

  if (participants.empty()) {
    whole.opening = brief.opening = std::ranges::count(record.turns, 0) == std::ssize(passing);
    const Buffer whole_answer = wire::Pack(whole);
    const Buffer brief_answer = wire::Pack(brief);
    history_.Add(std::move(record), all_brief ? brief_answer : whole_answer);
    return Release(key, passing, whole_answer, brief_answer);
  }
  meeting.serving = true;
  if (key.purpose == Purpose::Restore) StoreParticipants(meeting, passing);
  host_(participants, [this, key, passing, record](fb::ConclusionT conclusion) mutable {
    const bool over = !conclusion.again;
    if (key.purpose == Purpose::Restore) StoreParticipants(meetings_.at(key), {});
    if (over && key.purpose == Purpose::Restore && conclusion.code == 0) {
      for (const Place& place : passing) ForgetRestarts(place.node, UINT64_MAX);
    }
    for (size_t i = 0; i < passing.size(); ++i) {
      const int group = view_.members.at(passing[i].node).group;
      if (group < std::ssize(conclusion.steps))
        record.steps[i] = std::max(record.steps[i], conclusion.steps[group]);
    }
    const Buffer answer = PackConclusion(std::move(conclusion));
    if (over && !key.alone) history_.Add(record, answer);
    meetings_.at(key).serving = false;
    Release(key, passing, answer, answer);
    if (view_.Failure().ok()) Review(key);
  });
}

void Meetings::ForgetRestarts(NodeId id, uint64_t step) {
  if (!history_.resumptions().contains(id)) return;
  history_.ForgetResumptions(id, step);
  for (auto& [key, meeting] : meetings_) {
    // The search passed over the worker while it could skip the meeting, and now it may be needed.
    meeting.first_absent = std::min(meeting.first_absent, id);
    if (meeting.serving) continue;
    std::erase_if(meeting.arrivals, [&](const auto& entry) {
      return entry.first.node == id && !Live(entry.first) && entry.second.arrival.step < step;
    });
  }
}

void Meetings::StoreParticipants(const Meeting& meeting, const std::vector<Place>& passing) {
  auto& stored = journal_.state().course.participants;
  stored.clear();
  for (const Place& place : passing) {
    fb::StoredParticipantT& participant = wire::Append(stored);
    participant.node = wire::PackNode(place.node);
    participant.generation = place.generation;
    participant.call = place.call;
    participant.arrival = std::make_unique<fb::ArrivalT>(meeting.arrivals.at(place).arrival);
  }
  journal_.Change().course = true;
}

void Meetings::Release(const Key& key, const std::vector<Place>& passing, const Buffer& whole,
                       const Buffer& brief) {
  Meeting& meeting = meetings_.at(key);
  meeting.first_absent = {};
  for (const Place& place : passing) {
    const auto entry = meeting.arrivals.extract(place);
    if (entry && Live(place))
      journal_.Answer(entry.mapped().call, entry.mapped().arrival.brief ? brief : whole);
  }
  // A worker that died at this meeting may have returned to it while the host was still at work.
  std::erase_if(meeting.arrivals, [&](const auto& entry) {
    const auto& [place, arrived] = entry;
    const History::Match match = history_.Find(place.node, arrived.arrival);
    if (match.repeated == nullptr || match.doubtful) return false;
    if (Live(place)) journal_.Answer(arrived.call, AnswerAgain(*match.repeated));
    return true;
  });
}

}  // namespace gradwire::scheduler
