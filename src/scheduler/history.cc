#include "scheduler/history.h"

#include <algorithm>
#include <span>

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

bool Alike(const fb::PassedMeetingT& meeting, const fb::ArrivalT& arrival) {
  return meeting.name == arrival.name && meeting.roles == arrival.roles &&
         meeting.group == arrival.group && meeting.subject == arrival.subject;
}

// A warm start has the same purpose, and a subject.
bool IsRestore(const fb::PassedMeetingT& meeting) {
  return meeting.purpose == fb::Purpose::Restore && meeting.subject.empty();
}

std::optional<size_t> IndexOf(const fb::PassedMeetingT& meeting, NodeId node) {
  const auto participant = std::ranges::lower_bound(meeting.nodes, wire::PackNode(node));
  if (participant == meeting.nodes.end() || *participant != wire::PackNode(node)) return {};
  return participant - meeting.nodes.begin();
}

}  // namespace

History::History(Journal& journal) : journal_(journal), meetings_(journal.state().meetings) {
  for (const auto& [number, meeting] : meetings_) {
    for (size_t i = 0; i < meeting.nodes.size(); ++i) turns_[meeting.nodes[i]] = meeting.turns[i];
  }
  for (const fb::Resumption& resumption : journal.state().course.resumptions)
    resumptions_[wire::UnpackNode(resumption.node())].insert(resumption.step());
}

void History::Add(fb::PassedMeetingT meeting, const Buffer& answer) {
  meeting.number = meetings_.empty() ? 1 : meetings_.rbegin()->first + 1;
  meeting.opening = std::ranges::count(meeting.turns, 0) == std::ssize(meeting.turns);
  for (size_t i = 0; i < meeting.nodes.size(); ++i) turns_[meeting.nodes[i]] = meeting.turns[i];

  std::set<uint64_t>& changed = journal_.Change().meetings;
  std::vector<uint64_t> alike;
  size_t bytes = answer.size();
  for (auto next = meetings_.begin(); next != meetings_.end();) {
    const auto& [number, kept] = *next++;
    if (!Needed(kept)) {
      changed.insert(number);
      meetings_.erase(std::prev(next));
    } else if (kept.opening == meeting.opening) {
      alike.push_back(number);
      bytes += kept.answer.size();
    }
  }
  if (alike.size() >= limits::kRepeatableMeetings) {
    if (meeting.opening) return;
    changed.insert(alike.front());
    meetings_.erase(alike.front());
  }
  if (bytes <= limits::kRepeatableBytes) meeting.answer = wire::ToBytes(answer.text());
  changed.insert(meeting.number);
  meetings_.emplace(meeting.number, std::move(meeting));
}

bool History::Needed(const fb::PassedMeetingT& meeting) const {
  if (meeting.opening) return true;
  for (size_t i = 0; i < meeting.nodes.size(); ++i) {
    const cluster::MemberRecord* member = journal_.view().Find(wire::UnpackNode(meeting.nodes[i]));
    if (member != nullptr && cluster::Belongs(*member) &&
        meeting.turns[i] == turns_.at(meeting.nodes[i])) {
      return true;
    }
  }
  return false;
}

History::Match History::Find(NodeId node, const fb::ArrivalT& arrival) const {
  if (arrival.repeat < 0) return {};
  // A program's training loop is taken to begin only after its first restore.
  const auto restore = std::ranges::find_if(
      meetings_, [](const auto& entry) { return entry.second.opening && IsRestore(entry.second); });
  const uint64_t before_loop = restore != meetings_.end() ? restore->first : 0;
  std::vector<const fb::PassedMeetingT*> alike;
  // The meetings that the node is sure to repeat from this call site.
  std::vector<const fb::PassedMeetingT*> from_site;
  for (const auto& [number, meeting] : meetings_) {
    if (!Alike(meeting, arrival)) continue;
    const std::optional<size_t> index = IndexOf(meeting, node);
    const bool recent = index && meeting.turns[*index] == arrival.turns;
    if (meeting.opening || recent) alike.push_back(&meeting);
    if (!index || (!recent && number > before_loop)) continue;
    // A worker that died in an align passes it before its program runs, and so with site 0.
    if (meeting.sites[*index] == arrival.site || meeting.sites[*index] == 0)
      from_site.push_back(&meeting);
  }
  if (arrival.repeat >= std::ssize(alike)) return {};
  const Match by_order = {alike[arrival.repeat]};
  const bool from_saved_state = arrival.site_repeat < 0;
  if (node.role != Role::kWorker || arrival.purpose == fb::Purpose::Restore) return by_order;
  if (arrival.purpose != fb::Purpose::Save) {
    if (by_order.repeated->number < before_loop) return by_order;
    if (!from_saved_state && arrival.site_repeat < std::ssize(from_site))
      return {from_site[arrival.site_repeat]};
    return {by_order.repeated, /*doubtful=*/true};
  }
  if (from_saved_state) return {.tentative = true};
  if (arrival.turns == 0) return by_order;
  // By its order alone, a new save looks like one from before the first step, or from before the
  // node's step was changed. Skipping it could lose the model, so turns and step must match too.
  for (const fb::PassedMeetingT* save : std::span(alike).subspan(arrival.repeat)) {
    const std::optional<size_t> index = IndexOf(*save, node);
    if (index && save->turns[*index] == arrival.turns && save->steps[*index] == arrival.step)
      return {save};
  }
  return {.tentative = true};
}

fb::PrologueT History::PrologueOf(NodeId node, bool stepped) const {
  fb::PrologueT prologue;
  for (const auto& [number, meeting] : meetings_) {
    const std::optional<size_t> index = IndexOf(meeting, node);
    if (!meeting.opening || !index) continue;
    if (meeting.overwrote[*index]) prologue.overwritten_until = number;
    if (stepped && IsRestore(meeting)) return prologue;
    prologue.saved_progress |= !stepped && meeting.trained && meeting.purpose == fb::Purpose::Save;
  }
  return stepped ? fb::PrologueT() : prologue;
}

void History::AddResumption(NodeId node, uint64_t step) {
  constexpr size_t kKeptSteps = 64;
  std::set<uint64_t>& steps = resumptions_[node];
  steps.insert(step);
  if (steps.size() > kKeptSteps) steps.erase(steps.begin());
  StoreResumptions();
}

void History::ForgetResumptions(NodeId node, uint64_t step) {
  const auto found = resumptions_.find(node);
  if (found == resumptions_.end() || *found->second.begin() >= step) return;
  found->second.erase(found->second.begin(), found->second.lower_bound(step));
  if (found->second.empty()) resumptions_.erase(found);
  StoreResumptions();
}

void History::StoreResumptions() {
  std::vector<fb::Resumption>& stored = journal_.state().course.resumptions;
  stored.clear();
  for (const auto& [node, steps] : resumptions_) {
    for (const uint64_t step : steps) stored.emplace_back(step, wire::PackNode(node));
  }
  journal_.Change().course = true;
}

}  // namespace gradwire::scheduler
