#include "ps/worker_states.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::ps {

void WorkerStates::Set(int rank, uint64_t steps, std::string_view state) {
  states_[rank][steps] = Buffer::Copy(state.substr(0, limits::kValueBytes));
}

Buffer WorkerStates::At(int rank, uint64_t steps) const {
  const auto own = states_.find(rank);
  if (own == states_.end()) return {};
  const auto later = own->second.upper_bound(steps);
  return later == own->second.begin() ? Buffer() : std::prev(later)->second;
}

void WorkerStates::ForgetBefore(int rank, uint64_t steps) {
  const auto own = states_.find(rank);
  if (own == states_.end()) return;
  const auto later = own->second.upper_bound(steps);
  if (later != own->second.begin()) own->second.erase(own->second.begin(), std::prev(later));
}

void WorkerStates::ForgetAfter(int rank, uint64_t steps) {
  const auto own = states_.find(rank);
  if (own != states_.end()) own->second.erase(own->second.upper_bound(steps), own->second.end());
}

WorkerStates::Image WorkerStates::Save() const {
  Image image;
  for (const auto& [rank, states] : states_) {
    for (const auto& [steps, bytes] : states) {
      fb::WorkerStateT& state = *image.emplace_back(std::make_unique<fb::WorkerStateT>());
      state.rank = rank;
      state.step = steps;
      state.state = wire::ToBytes(bytes.text());
    }
  }
  return image;
}

void WorkerStates::Load(const Image& image) {
  for (const auto& state : image) {
    if (state->rank >= 0) Set(state->rank, state->step, wire::ToText(state->state));
  }
}

}  // namespace gradwire::ps
