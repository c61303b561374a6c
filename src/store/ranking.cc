#include "store/ranking.h"

namespace gradwire::store {
namespace {

uint64_t WinnersOf(uint64_t players) { return (players + Ranking::kGroup - 1) / Ranking::kGroup; }

}  // namespace

uint64_t Ranking::BytesFor(uint64_t rows) {
  uint64_t winners = WinnersOf(rows);
  for (uint64_t left = winners; left > 1;) winners += left = WinnersOf(left);
  return winners * sizeof(Entry);
}

void Ranking::Resize(uint32_t end) {
  size_t round = 0;
  for (uint64_t winners = WinnersOf(end); winners > 0; ++round) {
    if (round == rounds_.size()) rounds_.push_back({round == 0 ? kVacant : Replay(round, 0)});
    rounds_[round].resize(winners, kVacant);
    if (winners < rounds_[round].capacity() / 4) rounds_[round].shrink_to_fit();
    winners = winners == 1 ? 0 : WinnersOf(winners);
  }
  rounds_.resize(round);
}

}  // namespace gradwire::store
