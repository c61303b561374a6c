#include "sim/timeline.h"

#include <algorithm>

#include "base/hash.h"

namespace gradwire::sim {
namespace {

// A new shard that has all the keys must round as the job's do, whatever those have been through.
void RoundedStep(const store::Spec& spec, uint64_t step, const Floats& gradient, Floats& weights) {
  static const auto pool = store::NewPagePool();
  const auto shard = store::Shard::Create(spec, 1, {}, pool).value();
  const Keys& keys = KeysOfWeights(false);
  shard->Set(keys, weights, step).ThrowIfError();
  shard->Push(keys, gradient, step).ThrowIfError();
  shard->Pull(keys, weights);
}

}  // namespace

uint64_t StepsIn(const checkpoint::Manifest& manifest, int rank) {
  return rank < std::ssize(manifest.worker_steps) ? manifest.worker_steps[rank] : manifest.step;
}

std::string StateIn(const checkpoint::Manifest& manifest, int rank) {
  return rank < std::ssize(manifest.worker_states) ? manifest.worker_states[rank] : "";
}

// The magnitudes differ, so that a sum in another order gives other bits.
Floats Timeline::Gradient(int rank, uint64_t step, bool dense, bool extra) const {
  Floats gradient(KeysOfWeights(dense).size());
  for (uint64_t i = 0; i < gradient.size(); ++i) {
    const uint64_t bits = Mix((MarkOf(rank, step) << 8) + (dense ? 64 : 0) + (extra ? 32 : 1) + i);
    if (extra || bits % 3 != 0)
      gradient[i] = static_cast<float>(bits >> 44) / static_cast<float>(1 + (bits >> 8) % 9973);
  }
  return gradient;
}

std::string Timeline::State(int rank, uint64_t steps) const {
  return std::to_string(MarkOf(rank, steps));
}

void Timeline::EndAligning(int rank, uint64_t step, Counted counted) {
  const auto entry = aligning_.extract(rank);
  for (uint64_t given = entry ? entry.mapped() : step; given < step; ++given)
    parts_[given][rank] = {.counted = counted, .empty = true};
}

void Timeline::Resume(int rank, uint64_t step, bool may_skip) {
  EndAligning(rank, step, may_skip ? Counted::kMaybe : Counted::kYes);
  std::optional<uint64_t> reached;
  for (auto& [number, parts] : parts_) {
    const auto own = parts.find(rank);
    if (own == parts.end()) continue;
    reached = number + 1;
    if (number >= step) {
      Require(own->second.counted != Counted::kYes, "worker/", rank, " resumed at step ", step,
              " although it had ended step ", number);
      parts.erase(own);
    } else if (!may_skip && number + 1 == step) {
      own->second.counted = Counted::kYes;
    }
  }
  Require(may_skip || step <= reached.value_or(step), "worker/", rank, " resumed at step ", step,
          " although it had not ended the one before");
}

bool Timeline::HasEnded(int rank) const {
  return std::ranges::any_of(parts_, [rank](const auto& step) {
    const auto own = step.second.find(rank);
    return own != step.second.end() && own->second.counted == Counted::kYes && !own->second.empty;
  });
}

void Timeline::CheckState(int rank, uint64_t steps, const std::string& state,
                          const std::string& where) const {
  uint64_t least = 0;
  for (const auto& [step, parts] : parts_) {
    const auto own = parts.find(rank);
    if (step < steps && own != parts.end() && own->second.counted == Counted::kYes &&
        !own->second.empty) {
      least = step + 1;
    }
  }
  // A worker gives its state with each step, and with a save, which may come after empty steps.
  bool right = least == 0 && (state.empty() || state == StateIn(base_.manifest, rank));
  for (uint64_t given = least; given <= steps; ++given) right |= state == State(rank, given);
  Require(right, where, " has the state '", state, "' for worker/", rank, " after ", steps,
          " steps, and not ", State(rank, least));
}

void Timeline::Saw(uint64_t step, bool dense, Floats weights, std::string where) {
  sights_.emplace(step, Sight{dense, std::move(weights), std::move(where)});
}

void Timeline::SawAll(uint64_t step, const Contents& contents, const std::string& where) {
  for (const bool dense : {false, true})
    Saw(step, dense, contents.At(Weights(dense), KeysOfWeights(dense)), where);
}

bool Timeline::flooded() const {
  return std::ranges::any_of(parts_, [](const auto& step) {
    return std::ranges::any_of(step.second, [](const auto& own) { return own.second.floods; });
  });
}

std::optional<int> Timeline::Untold() const {
  for (const auto& [step, parts] : parts_) {
    for (const auto& [rank, part] : parts) {
      if (part.floods && part.counted == Counted::kYes && !told_.contains(rank)) return rank;
    }
  }
  return {};
}

void Timeline::CheckCheckpoint(const std::string& folder, const Contents& checkpoint) {
  const checkpoint::Manifest& manifest = checkpoint.manifest;
  SawAll(manifest.step, checkpoint, folder);
  for (int rank = 0; rank < std::ssize(manifest.worker_steps); ++rank)
    CheckState(rank, StepsIn(manifest, rank), StateIn(manifest, rank), folder);
  for (const auto& [step, parts] : parts_) {
    for (const auto& [rank, part] : parts) {
      if (!part.floods || part.counted != Counted::kYes || step >= manifest.step) continue;
      Require(std::ranges::count(manifest.incomplete_steps, step) == 1, folder, " hides that step ",
              step, " failed");
      Require(told_.contains(rank), folder, " was saved although worker/", rank,
              " was not told that step ", step, " failed");
    }
  }
  const std::vector<uint64_t>& inherited = base_.manifest.incomplete_steps;
  Require(std::ranges::includes(manifest.incomplete_steps, inherited), folder,
          " hides a failed step of the checkpoint that it comes from");
  Require(flooded() || manifest.incomplete_steps == inherited, folder,
          " lists a step that was whole");
}

std::vector<Timeline::Parts> Timeline::Outcomes(uint64_t step) const {
  Parts given = parts_.contains(step) ? parts_.at(step) : Parts();
  for (const auto& [rank, from] : aligning_) {
    if (from <= step) given.try_emplace(rank, Part{.empty = true});
  }
  std::vector<Parts> outcomes(1);
  for (const auto& [rank, part] : given) {
    std::vector<Parts> longer = part.counted == Counted::kYes ? std::vector<Parts>() : outcomes;
    for (const Counted extra : {Counted::kNo, Counted::kYes}) {
      if (part.extra != extra && part.extra != Counted::kMaybe) continue;
      for (Parts outcome : outcomes) {
        (outcome[rank] = part).extra = extra;
        longer.push_back(std::move(outcome));
      }
    }
    outcomes = std::move(longer);
  }
  return outcomes;
}

Timeline::Model Timeline::Apply(Model model, uint64_t step, const Parts& parts) const {
  for (const bool dense : {false, true}) {
    Floats& weights = model[dense ? 1 : 0];
    Floats sum(weights.size());
    const auto add = [&](const Floats& gradient) {
      for (size_t i = 0; i < sum.size(); ++i) sum[i] += gradient[i];
    };
    for (const auto& [rank, part] : parts) {
      if (!part.empty && (!dense || tables_.dense)) add(Gradient(rank, step, dense, false));
      if (part.extra == Counted::kYes && part.extra_dense == dense)
        add(Gradient(rank, step, dense, true));
    }
    if (parts.empty()) continue;
    for (float& gradient : sum) gradient /= static_cast<float>(parts.size());
    if (!dense && tables_.storage != FloatType::kFloat32) {
      RoundedStep(tables_.SparseWeights(), step, sum, weights);
    } else {
      for (size_t i = 0; i < sum.size(); ++i) weights[i] -= kLearningRate * sum[i];
    }
  }
  return model;
}

void Timeline::NoteWeights(const Model& model, std::set<Weight>& weights) {
  for (size_t half = 0; half < model.size(); ++half) {
    for (size_t i = 0; i < model[half].size(); ++i) weights.insert({half == 1, i, model[half][i]});
  }
}

std::set<Timeline::Weight> Timeline::Check() const {
  for (const uint64_t mark : missed_) {
    Require(!marked_.contains(mark), "a pull was staler than its bound: it missed step ",
            (mark >> 8) & 0xffff, " of worker/", mark & 0xff);
  }
  std::set<Weight> possible;
  if (!tables_.synchronous) return possible;
  std::set<Model> models = {{base_.At(Weights(false), KeysOfWeights(false)),
                             base_.At(Weights(true), KeysOfWeights(true))}};
  const uint64_t end = parts_.empty() ? 0 : parts_.rbegin()->first + 1;
  auto next = sights_.begin();
  for (uint64_t step = base_.manifest.step;
       next != sights_.end() || step <= std::max(end, base_.manifest.step); ++step) {
    for (; next != sights_.end() && (next->first <= step || step >= end); ++next) {
      const Sight& sight = next->second;
      const size_t half = sight.dense ? 1 : 0;
      const Floats expected = (*models.begin())[half];
      std::erase_if(models, [&](const Model& model) { return model[half] != sight.weights; });
      if (!models.empty()) continue;
      throw Violation(StrCat(sight.where, " had ", Join(sight.weights), " at step ", step,
                             " of epoch ", epoch_, ", and not ", Join(expected)));
    }
    for (const Model& model : models) NoteWeights(model, possible);
    std::set<Model> later;
    for (const Parts& outcome : Outcomes(step)) {
      for (const Model& model : models) later.insert(Apply(model, step, outcome));
    }
    models = std::move(later);
  }
  return possible;
}

}  // namespace gradwire::sim
