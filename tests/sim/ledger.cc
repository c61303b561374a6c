#include "sim/ledger.h"

#include <algorithm>

namespace gradwire::sim {
namespace {

bool Known(const Ledger::Push& push) {
  return push.result && (push.result->ok() || push.result->outcome() != Outcome::kUnknown) &&
         push.overwrite.has_value() == push.overwritten;
}

// Whether the rows of a push agree with the result that its caller got.
bool AsTold(const Ledger::Push& push, const Floats& rows) {
  const auto all = [&](float value) { return std::ranges::count(rows, value) == std::ssize(rows); };
  if (push.overwrite) return all(*push.overwrite);
  if (push.result->ok()) return all(1);
  return push.result->outcome() == Outcome::kNotApplied ? all(0) : !all(0) && !all(1);
}

}  // namespace

size_t Ledger::BeginEpoch(Contents base) {
  epochs_.emplace_back(epochs_.size(), tables_, std::move(base));
  return last_epoch();
}

void Ledger::CheckCounts(const Contents& contents, size_t epoch, const std::string& where,
                         const std::function<bool(const Push&)>& settled) const {
  for (uint64_t number = 0; number < pushes.size(); ++number) {
    const Push& push = pushes[number];
    const Keys keys = KeysOfPush(number, push.dense);
    const Floats rows = contents.At(Counts(push.dense), keys);
    bool right = std::ranges::all_of(rows, [&](float row) {
      return row == 0 || (push.epoch <= epoch && (row == 1 || row == push.overwrite));
    });
    if (Known(push) && push.epoch < epoch) {
      right &= rows == epochs_[epoch].base().At(Counts(push.dense), keys);
    } else if (Known(push) && push.epoch == epoch && settled(push)) {
      right &= AsTold(push, rows);
    }
    if (right) continue;
    throw Violation(StrCat(where, " has ", Join(rows), " for push ", number, " of worker/",
                           push.rank, " in step ", push.step, " of epoch ", push.epoch,
                           ", which was told ", push.result.value_or(Status(Code::kInternal, ""))));
  }
}

void Ledger::CheckModel(const Contents& model) {
  CheckCounts(model, last_epoch(), "the model", [](const Push&) { return true; });
  epochs_.back().SawAll(UINT64_MAX, model, "the servers");
}

void Ledger::CheckCheckpoint(const std::string& folder, const Contents& checkpoint) {
  const checkpoint::Manifest& manifest = checkpoint.manifest;
  size_t epoch = last_epoch();
  while (epoch > 0 && !(manifest.lineage.size() > 1 &&
                        manifest.lineage[1] == epochs_[epoch].base().manifest.lineage.at(0))) {
    --epoch;
  }
  CheckCounts(checkpoint, epoch, folder, [&](const Push& push) {
    return push.rank < std::ssize(manifest.worker_steps) &&
           push.step < manifest.worker_steps[push.rank];
  });
  epochs_[epoch].CheckCheckpoint(folder, checkpoint);
  for (const Save& save : saves) {
    Require(save.checkpoint != folder || save.step <= StepsIn(manifest, save.rank), "worker/",
            save.rank, " saved after ", save.step, " steps, and ", folder, " has ",
            StepsIn(manifest, save.rank));
  }
}

void Ledger::CheckEpochs() const {
  std::set<Timeline::Weight> possible;
  for (const Timeline& epoch : epochs_) possible.merge(epoch.Check());
  for (const Timeline::Weight& seen : glimpses) {
    Require(possible.contains(seen), "a reader saw ", seen.value, " in weight ", seen.index,
            ", which no step left there");
  }
}

}  // namespace gradwire::sim
