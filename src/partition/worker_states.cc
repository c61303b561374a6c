#include "partition/worker_states.h"

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "base/text.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

uint64_t ChargeFor(const StateParts& parts) {
  uint64_t bytes = 0;
  for (const Buffer& part : std::views::values(parts))
    bytes += limits::kStatePartOverhead + part.size();
  return bytes;
}

bool SameBytes(std::string_view a, std::string_view b) {
  return a.size() == b.size() && (a.data() == b.data() || a == b);
}

// Returns the changes with which Set turns the version `from` into `to`.
StateParts ChangesBetween(const StateParts& from, const StateParts& to) {
  StateParts changes;
  for (const std::string& name : std::views::keys(from)) {
    if (!to.contains(name)) changes[name];
  }
  for (const auto& [name, part] : to) {
    const auto old = from.find(name);
    if (old == from.end() || !SameBytes(old->second.text(), part.text())) changes[name] = part;
  }
  return changes;
}

// Calls visit(steps, changes) for each version, oldest first.
void ForEachChange(const std::map<uint64_t, StateParts>& versions, const auto& visit) {
  const StateParts none;
  const StateParts* before = &none;
  for (const auto& [steps, parts] : versions)
    visit(steps, ChangesBetween(*std::exchange(before, &parts), parts));
}

}  // namespace

fb::WorkerStateT DescribeState(const StateParts& parts) {
  fb::WorkerStateT state;
  for (const auto& [name, bytes] : parts) {
    wire::Append(state.parts, {.name = name, .bytes = wire::ToBytes(bytes.text())});
  }
  return state;
}

StateParts PartsOf(const fb::WorkerStateT& state) {
  StateParts parts;
  for (const auto& part : state.parts) parts[part->name] = Buffer::Copy(wire::ToText(part->bytes));
  return parts;
}

Buffer PackState(const StateParts& parts) { return wire::Pack(DescribeState(parts)); }

Result<StateParts> UnpackState(std::string_view bytes) {
  GW_ASSIGN(const auto state, wire::Unpack<fb::WorkerStateT>(bytes));
  return PartsOf(state);
}

Buffer TakeOwnState(StateParts& parts) {
  const auto own = parts.extract(kOwnState);
  return own.empty() ? Buffer() : own.mapped();
}

Status CheckParts(const StateParts& parts) {
  const auto printable = [](char letter) { return letter >= ' ' && letter <= '~'; };
  for (const auto& [name, bytes] : parts) {
    if (name.size() > limits::kNameBytes || !std::ranges::all_of(name, printable)) {
      return Fail(Code::kInvalidArgument, "a part of a worker's state is named by at most ",
                  limits::kNameBytes, " printable ASCII characters, not ", Quote(name));
    }
    if (name == kOwnState && bytes.size() > limits::kValueBytes)
      return {Code::kInvalidArgument, "a worker's state is past its limit"};
  }
  if (ChargeFor(parts) <= limits::kStatePartBytes) return {};
  return Fail(Code::kInvalidArgument, "a worker's buffers and other named state have at most ",
              limits::kStatePartBytes / limits::kMiB, " MiB, not ", ChargeFor(parts),
              " bytes; keep large data in a table");
}

Status WorkerStates::Set(int rank, uint64_t steps, const StateParts& changes) {
  StateParts parts = At(rank, steps);
  for (const auto& [name, part] : changes) {
    parts[name] = part;
    if (part.empty()) parts.erase(name);
  }
  GW_RETURN_IF_ERROR(CheckParts(parts));
  if (bytes_ + ChargeFor(changes) > limits::kAllStateBytes) {
    return Fail(Code::kResourceExhausted, "the workers' buffers and other state have at most ",
                limits::kAllStateBytes / limits::kGiB,
                " GiB together, for this step and the last; keep large data in a table");
  }
  History& history = ranks_[rank];
  history.versions[steps] = std::move(parts);
  Recount(history);
  return {};
}

StateParts WorkerStates::At(int rank, uint64_t steps) const {
  const auto own = ranks_.find(rank);
  if (own == ranks_.end()) return {};
  const auto later = own->second.versions.upper_bound(steps);
  return later == own->second.versions.begin() ? StateParts() : std::prev(later)->second;
}

StateParts WorkerStates::ForRestart(int rank, uint64_t steps) const {
  StateParts parts = At(rank, steps);
  for (const int other : std::views::keys(ranks_)) {
    if (parts.size() > parts.count(kOwnState)) break;
    StateParts borrowed = At(other, steps);
    borrowed.erase(kOwnState);
    parts.merge(borrowed);
  }
  return parts;
}

void WorkerStates::ForgetBefore(int rank, uint64_t steps) {
  if (!ranks_.contains(rank)) return;
  auto& versions = ranks_[rank].versions;
  const auto later = versions.upper_bound(steps);
  if (later != versions.begin()) versions.erase(versions.begin(), std::prev(later));
  Recount(ranks_[rank]);
}

void WorkerStates::ForgetAfter(int rank, uint64_t steps) {
  if (!ranks_.contains(rank)) return;
  std::erase_if(ranks_[rank].versions, [steps](const auto& entry) { return entry.first > steps; });
  Recount(ranks_[rank]);
}

void WorkerStates::Recount(History& history) {
  bytes_ -= std::exchange(history.bytes, 0);
  ForEachChange(history.versions,
                [&](uint64_t, const StateParts& changes) { history.bytes += ChargeFor(changes); });
  bytes_ += history.bytes;
}

WorkerStates::Image WorkerStates::Save() const {
  Image image;
  for (const auto& entry : ranks_) {
    ForEachChange(entry.second.versions, [&](uint64_t steps, const StateParts& changes) {
      fb::WorkerStateT& state = wire::Append(image, DescribeState(changes));
      state.rank = entry.first;
      state.step = steps;
    });
  }
  return image;
}

Status WorkerStates::Load(const Image& image) {
  for (const auto& state : image) {
    if (state->rank >= 0) GW_RETURN_IF_ERROR(Set(state->rank, state->step, PartsOf(*state)));
  }
  return {};
}

}  // namespace gradwire::ps
