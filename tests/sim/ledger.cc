#include "sim/ledger.h"

#include <algorithm>

#include "base/hash.h"

namespace gradwire::sim {
namespace {

constexpr float kLearningRate = 0.3F;

}  // namespace

const table::Spec& Ledger::Counts() {
  static const table::Spec spec = table::Spec::Sparse("counts", {});
  return spec;
}

const table::Spec& Ledger::ModelSpec() {
  static const table::Spec spec =
      table::Spec::Sparse("model", {.optimizer = Sgd{.lr = kLearningRate}, .consistency = Sync()});
  return spec;
}

std::vector<uint64_t> Ledger::KeysOfPush(uint64_t push) {
  std::vector<uint64_t> keys(kKeysPerPush);
  for (uint64_t i = 0; i < kKeysPerPush; ++i) keys[i] = push * kKeysPerPush + i;
  return keys;
}

// The magnitudes differ, so that a sum in another order gives other bits.
std::map<uint64_t, float> Ledger::Gradient(int rank, uint64_t step) {
  std::map<uint64_t, float> gradient;
  for (uint64_t key = 0; key < kModelKeys; ++key) {
    const uint64_t bits = Mix((step << 16) + (rank << 8) + key + 1);
    if (bits % 3 != 0)
      gradient[key] = static_cast<float>(bits >> 44) / static_cast<float>(1 + (bits >> 8) % 9973);
  }
  return gradient;
}

uint64_t Ledger::BeginCall(uint64_t process) {
  pending_[++last_call_] = process;
  return last_call_;
}

void Ledger::EndCall(uint64_t call) {
  Require(pending_.erase(call) == 1, "call ", call, " completed twice");
}

void Ledger::ForgetCallsOf(uint64_t process) {
  std::erase_if(pending_, [process](const auto& call) { return call.second == process; });
}

void Ledger::CheckNothingPending() const {
  Require(pending_.empty(), pending_.size(), " calls never completed");
}

uint64_t Ledger::BeginPush(bool poisoned) {
  pushes_.push_back({poisoned});
  return pushes_.size() - 1;
}

void Ledger::EndPush(uint64_t push, const Status& result) {
  Require(!result.ok() || !pushes_[push].poisoned, "push ", push,
          " held a NaN and was acknowledged");
  pushes_[push].result = result;
}

void Ledger::CheckCounts(const std::function<float(uint64_t)>& read) const {
  for (uint64_t push = 0; push < pushes_.size(); ++push) {
    uint64_t applied = 0;
    for (const uint64_t key : KeysOfPush(push)) {
      const float count = read(key);
      Require(count == 0 || count == 1, "push ", push, " was applied ", count, " times");
      applied += count == 1 ? 1 : 0;
    }
    const std::optional<Status>& result = pushes_[push].result;
    if (!result || (!result->ok() && result->outcome() == Outcome::kUnknown)) continue;
    const bool as_told = result->ok() ? applied == kKeysPerPush
                         : result->outcome() == Outcome::kNotApplied
                             ? applied == 0
                             : applied > 0 && applied < kKeysPerPush;
    Require(as_told, "push ", push, " reached ", applied, " of its ", kKeysPerPush,
            " rows, and was told ", *result);
  }
}

void Ledger::SawCounts(uint64_t push, const std::vector<float>& values) {
  for (size_t i = 0; i < kKeysPerPush; ++i) {
    Require(values[i] == 0 || values[i] == 1, "a pull saw push ", push, " applied ", values[i],
            " times");
    pushes_[push].least_seen[i] = std::min(pushes_[push].least_seen[i], values[i]);
  }
}

void Ledger::CheckReads() const {
  for (uint64_t push = 0; push < pushes_.size(); ++push) {
    const auto& [poisoned, result, seen] = pushes_[push];
    Require(!result || !result->ok() || std::ranges::count(seen, 0) == 0,
            "a pull missed its worker's push ", push);
  }

  std::vector<Model> exact = {Model(kModelKeys)};
  for (const auto& [step, ranks] : ranks_by_step_) {
    exact.resize(step + 1, Model(exact.back()));
    std::map<uint64_t, float> sum;
    for (const int rank : ranks) {
      for (const auto& [key, gradient] : Gradient(rank, step)) sum[key] += gradient;
    }
    Model next = exact.back();
    for (const auto& [key, total] : sum)
      next[key] -= kLearningRate * (total / static_cast<float>(ranks.size()));
    exact.push_back(next);
  }
  for (const auto& [step, model] : models_) {
    Require(model == exact[std::min<size_t>(step, exact.size() - 1)], "the model at step ", step,
            " was ", Join(model), " and should be ",
            Join(exact[std::min<size_t>(step, exact.size() - 1)]));
  }
}

}  // namespace gradwire::sim
