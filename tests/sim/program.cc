// GCC 12 destroys some temporaries twice if they are made in an expression that awaits, and gets
// awaits in conditions wrong. So each call is given a name first.
#include "sim/program.h"

#include <algorithm>
#include <cmath>
#include <string_view>

#include "sim/audit.h"

namespace gradwire::sim {
namespace {

using Counted = Timeline::Counted;

constexpr Duration kThinking = std::chrono::milliseconds(300);
// The most ranks that a job can have, with those that join it.
constexpr int kRanks = 12;
constexpr float kSetValue = 5;

}  // namespace

Program::Program(Stage& stage, WorkerProcess& worker)
    : stage_(stage),
      plan_(stage.plan),
      random_(stage.simulation.random),
      worker_(worker),
      rank_(worker.rank()),
      run_(Run()) {
  run_.Start();
}

Routine Program::Run() {
  const Future started = worker_.started();
  co_await started;
  Require(started.status().ok(), "worker/", rank_, " cannot join: ", started.status());
  if (worker_.membership().self.late) stage_.restarted_at[rank_] = worker_.steps();
  if (stage_.rolling_back.contains(rank_) && worker_.steps() < plan_.rollback->from)
    stage_.rolled_back.insert(rank_);
  if (plan_.opens_first) co_await OpenTables();
  co_await Restore();
  if (!plan_.opens_first) co_await OpenTables();
  if (plan_.greets) co_await AllGather("hello", CallSite("greeting"));
  while (worker_.steps() < plan_.LastStep(rank_)) {
    if (plan_.rollback && !stage_.rolled_back.contains(rank_)) co_await RollBack();
    if (plan_.place == Plan::Place::kTop) co_await Meet();
    co_await Train();
    if (plan_.place == Plan::Place::kBottom) co_await Meet();
  }
  co_await End();
}

Routine Program::OpenTables() {
  std::vector<Future> calls;
  for (const store::Spec& spec : plan_.tables.Specs()) calls.push_back(worker_.Open(spec));
  for (const Future& call : calls) {
    co_await call;
    Require(call.status().ok(), "a table does not open: ", call.status());
  }
}

Routine Program::Restore() {
  const bool dropped = plan_.config.on_worker_loss == WorkerLoss::kDrop;
  const bool may_skip = dropped || (rank_ >= plan_.config.workers && !timeline().HasEnded(rank_));
  if (!plan_.restores) co_return timeline().Resume(rank_, worker_.steps(), may_skip);
  const bool continues = stage_.epoch > 0;
  if (continues) Use(plan_.opens_first ? "restore after opening" : "restore before opening");
  const Future call = worker_.Restore(kCheckpoints);
  co_await call;
  const uint64_t steps = worker_.steps();
  timeline().Resume(rank_, steps, may_skip);
  if (!continues && steps == 0 && call.status().code() == Code::kNotFound) co_return;
  Require(call.status().ok(), "worker/", rank_, " cannot restore: ", call.status());
  const std::string state(call.reply().text());
  timeline().CheckState(rank_, steps, state, "a restore");
  const checkpoint::Manifest& saved = timeline().base().manifest;
  if (worker_.membership().self.late) {
    Require(dropped || rank_ >= plan_.config.workers || steps >= StepsIn(saved, rank_), "worker/",
            rank_, " restarted at step ", steps, ", before its checkpoint");
  } else {
    Require(steps == StepsIn(saved, rank_) && state == StateIn(saved, rank_), "worker/", rank_,
            " restored step ", steps, " and the state '", state, "'");
  }
}

Routine Program::Meet() {
  const uint64_t steps = worker_.steps();
  if (plan_.Due(plan_.save_every, steps)) {
    if (plan_.background) {
      co_await SaveInBackground();
    } else {
      co_await Save(kCheckpoints, /*until_saved=*/false);
    }
  }
  Require(worker_.steps() == steps || steps >= plan_.LastStep(rank_),
          "a save in the loop took step ", steps, " from worker/", rank_);
  if (!plan_.Due(plan_.meet_every, steps)) co_return;
  if (plan_.gathers) {
    co_await AllGather(std::to_string(steps), CallSite("loop"));
  } else {
    Use("barrier");
    const Future call = worker_.Barrier("loop");
    co_await call;
    Require(call.status().ok(), "a barrier failed: ", call.status());
  }
}

// All workers give the same value, so any other one comes from another place in the program.
Routine Program::AllGather(std::string value, CallSite site) {
  Use("all-gather");
  const Future call = worker_.AllGather("default", value, site);
  co_await call;
  Require(call.status().ok(), "an all-gather failed: ", call.status());
  for (std::string_view rest = call.reply().text(); !rest.empty();) {
    const std::string_view other = rest.substr(0, rest.find(' '));
    rest.remove_prefix(other.size() + 1);
    if (other.empty()) continue;
    Require(other == value || (other == std::to_string(plan_.first_step) && Unwitnessed()),
            "worker/", rank_, " gave ", value, " to an all-gather, and got ", call.reply().text());
  }
}

// Only a worker that ran through this step can show a restarted worker that a call is a later one.
bool Program::Unwitnessed() const {
  for (int rank = 0; rank < plan_.config.workers; ++rank) {
    const auto restart = stage_.restarted_at.find(rank);
    const bool here = restart != stage_.restarted_at.end() && restart->second == worker_.steps();
    if (!here && (rank == rank_ || plan_.config.on_worker_loss != WorkerLoss::kDrop)) return false;
  }
  return true;
}

Routine Program::RollBack() {
  const Plan::Rollback& rollback = *plan_.rollback;
  if (worker_.steps() == rollback.to) co_await Save(rollback.folder, /*until_saved=*/true);
  if (worker_.steps() != rollback.from) co_return;
  if (stage_.rolling_back.empty())
    stage_.ledger.BeginEpoch(ReadCheckpoint(stage_.simulation.disk, rollback.folder).value());
  stage_.rolling_back.insert(rank_);
  const Contents& saved = stage_.ledger.epoch(stage_.epoch + 1).base();

  Use("restore in mid-run");
  const Future call = worker_.Restore(rollback.folder);
  // Another thread pulls meanwhile.
  while (!call.done()) {
    const bool dense = plan_.tables.dense && random_.Chance(0.5);
    const Future pull = worker_.Pull(Weights(dense), KeysOfWeights(dense));
    co_await pull;
    Require(pull.status().ok(), "a pull failed: ", pull.status());
    if (FloatsOf(pull) != saved.At(Weights(dense), KeysOfWeights(dense)))
      timeline().Saw(rollback.from, dense, FloatsOf(pull), "a pull during a restore");
    const Future pause = worker_.Compute(random_.UpTo(kThinking / 10));
    co_await pause;
  }
  Require(call.status().ok(), "worker/", rank_, " cannot roll back: ", call.status());
  Require(worker_.steps() == rollback.to && call.reply().text() == StateIn(saved.manifest, rank_),
          "worker/", rank_, " rolled back to step ", worker_.steps(), " and the state '",
          call.reply().text(), "'");
  stage_.rolled_back.insert(rank_);
}

Routine Program::Train() {
  const uint64_t step = worker_.steps();
  Timeline::Part part{.floods = step == plan_.flood_step};
  for (int left = random_.Between(1, 2); left > 0; --left) PushCounts();
  if (plan_.tables.churn) PushChurn();
  if (plan_.tables.staleness > 0) co_await ReadMarks();
  for (int half = 0; plan_.tables.synchronous && half < (plan_.tables.dense ? 2 : 1); ++half) {
    const bool dense = half == 1;
    const Future pull = worker_.Pull(Weights(dense), KeysOfWeights(dense));
    co_await pull;
    Require(pull.status().ok(), "a pull failed: ", pull.status());
    timeline().Saw(step, dense, FloatsOf(pull), "a pull");
    PushGradient(dense);
  }
  if (plan_.tables.synchronous && plan_.fumbles && random_.Chance(0.4)) co_await PushExtra(part);
  if (plan_.tables.capped && random_.Chance(0.3)) {
    const Future pull = worker_.Pull(Capped(), Flood());
    MayReportStep(pull);
    co_await pull;
  }
  if (part.floods) {
    Use("failed step");
    Must(worker_.Push(Capped(), Flood(), Floats(Flood().size(), 1)));
  }
  const bool slow = rank_ == 0 && step == plan_.slow_step;
  if (slow) Use("slow worker");
  const Future thinking =
      worker_.Compute(slow ? kLostTimeout * 5 / 4 : random_.UpTo(kThinking / 2));
  co_await thinking;

  timeline().Offer(rank_, step, part);
  const Future ended = worker_.Step(timeline().State(rank_, step + 1));
  MayReportStep(ended);
  co_await ended;
  timeline().Acknowledge(rank_, step);
  const Future resting = worker_.Compute(random_.UpTo(kThinking / 2));
  co_await resting;
}

// Nothing waits for these pushes. Now and then one has a NaN, is given up, or is overwritten.
void Program::PushCounts() {
  const bool dense = plan_.tables.dense && random_.Chance(0.3);
  const size_t number = stage_.ledger.pushes.size();
  const Keys keys = KeysOfPush(number, dense);
  Ledger::Push& push =
      stage_.ledger.pushes.emplace_back(Ledger::Push{epoch(), rank_, worker_.steps(), dense});
  Floats ones(keys.size(), 1);
  const bool poisoned = random_.Chance(0.05);
  if (poisoned) ones[0] = NAN;
  const WorkerProcess::Impatience impatience = DrawImpatience(0.13);
  const bool may_fail = poisoned || impatience.cancels || impatience.timeout;
  worker_.Write(ps::ops::Push{}, Counts(dense), keys, ones, impatience)
      .Watch([=, this, &push](const Status& result) {
        Require(result.ok() ? !poisoned : may_fail || worker_.stopped(), "a push gave ", result);
        push.result = result;
      });

  if (!may_fail && !dense && plan_.config.server_groups == 1 && random_.Chance(0.4))
    overwritable_.push_back(number);
  // A save may come between a push and its overwriting, and the next must then tell the change.
  if (!overwritable_.empty() && random_.Chance(0.4)) {
    Overwrite(overwritable_.back());
    overwritable_.pop_back();
  }
  if (may_fail || !random_.Chance(0.5)) return;
  const Future pull = worker_.Pull(Counts(dense), keys);
  Must(pull);
  pull.WatchReply([&push, expected = push.overwrite.value_or(1)](const Buffer& rows) {
    // A pull that is sent again may also see a write that came after it.
    for (const float row : rows.as<float>())
      Require(row == expected || row == push.overwrite, "a pull missed its worker's write");
  });
}

// Low keys come more often, and several times in one push.
void Program::PushChurn() {
  Keys keys(random_.Between(1, 150));
  for (uint64_t& key : keys) key = random_.Next() % (1 + (random_.Next() % 400));
  if (random_.Chance(0.2)) {
    Use("keep");
    Must(worker_.Write(ps::ops::Keep{}, *plan_.tables.churn, keys, {}, {}));
  } else {
    Must(worker_.Push(*plan_.tables.churn, keys, Floats(keys.size(), 0.01F)));
  }
}

void Program::Overwrite(size_t number) {
  Ledger::Push& push = stage_.ledger.pushes[number];
  if (push.epoch != epoch()) return;
  const bool erases = random_.Chance(0.5);
  Use(erases ? "erase" : "set");
  push.overwrite = erases ? 0 : kSetValue;
  push.step = worker_.steps();
  const Keys keys = KeysOfPush(number, /*dense=*/false);
  const ps::ops::Kind kind = erases ? ps::ops::Kind(ps::ops::Erase{}) : ps::ops::Set{};
  const Future call =
      worker_.Write(kind, Counts(false), keys, Floats(erases ? 0 : keys.size(), kSetValue), {});
  Must(call);
  call.Watch([&push](const Status& result) { push.overwritten = result.ok(); });
}

void Program::PushGradient(bool dense) {
  const Floats gradient = timeline().Gradient(rank_, worker_.steps(), dense, /*extra=*/false);
  Keys keys;
  Floats values;
  for (size_t i = 0; i < gradient.size(); ++i) {
    if (gradient[i] == 0) continue;
    keys.push_back(KeysOfWeights(dense)[i]);
    values.push_back(gradient[i]);
  }
  Must(worker_.Push(Weights(dense), keys, values));
}

// Makes a synchronous push that is likely to fail.
Routine Program::PushExtra(Timeline::Part& part) {
  const bool dense = part.extra_dense = plan_.tables.dense && random_.Chance(0.5);
  Floats gradient = timeline().Gradient(rank_, worker_.steps(), dense, /*extra=*/true);
  const bool poisoned = random_.Chance(0.25);
  if (poisoned) gradient.back() = NAN;
  const WorkerProcess::Impatience impatience = DrawImpatience(poisoned ? 0 : 1);
  const Future call =
      worker_.Write(ps::ops::Push{}, Weights(dense), KeysOfWeights(dense), gradient, impatience);
  co_await call;
  const Status& result = call.status();
  Require(result.ok() ? !poisoned : result.outcome() != Outcome::kPartlyApplied,
          "a synchronous push gave ", result);
  if (!result.ok()) Use(StrCat("synchronous push failed: ", ToString(result.code())));
  part.extra = result.ok()                             ? Counted::kYes
               : result.outcome() == Outcome::kUnknown ? Counted::kMaybe
                                                       : Counted::kNo;
}

Routine Program::ReadMarks() {
  const uint64_t step = worker_.steps();
  const store::Spec spec = Marks(plan_.tables.staleness);
  Keys keys;
  for (int rank = 0; rank < kRanks && step > plan_.tables.staleness; ++rank)
    keys.push_back(timeline().MarkOf(rank, step - plan_.tables.staleness - 1));
  if (!keys.empty()) {
    Use("bounded staleness");
    const Future pull = worker_.Pull(spec, keys);
    co_await pull;
    Require(pull.status().ok(), "a pull failed: ", pull.status());
    const Floats marks = FloatsOf(pull);
    for (size_t i = 0; i < keys.size(); ++i) {
      if (marks[i] == 0) timeline().Missed(keys[i]);
    }
  }
  const Keys own(1, timeline().MarkOf(rank_, step));
  const Future push = worker_.Push(spec, own, Floats(1, 1));
  Must(push);
  push.Watch([mark = own[0], &marks = timeline()](const Status& result) {
    if (result.ok()) marks.Marked(mark);
  });
}

Routine Program::End() {
  if (plan_.ending == Plan::Ending::kAlignAndSave) {
    Use("align");
    timeline().BeginAligning(rank_, worker_.steps());
    const Future call = worker_.Align();
    co_await call;
    Require(call.status().ok(), "worker/", rank_, " cannot align: ", call.status());
    timeline().EndAligning(rank_, worker_.steps());
  }
  if (plan_.ending != Plan::Ending::kFinish) {
    co_await Save(kCheckpoints, /*until_saved=*/true);
  } else if (plan_.config.server_groups > 1) {
    const Future call = worker_.MergeGroups();
    co_await call;
    Require(call.status().ok(), "worker/", rank_, " cannot merge: ", call.status());
  }
  for (const Future& save : background_saves_) co_await save;
  worker_.Finish();
}

Routine Program::Save(std::string folder, bool until_saved) {
  for (bool again = true; again;) {
    Use("save");
    timeline().BeginAligning(rank_, worker_.steps());
    const Future call =
        worker_.Save(folder, timeline().State(rank_, worker_.steps()), SavesIncrementally());
    WatchSave(call);
    co_await call;
    timeline().EndAligning(rank_, worker_.steps());
    again = until_saved && !call.status().ok() && call.status().code() != Code::kResourceExhausted;
  }
}

Routine Program::SaveInBackground() {
  Use("background save");
  timeline().BeginAligning(rank_, worker_.steps());
  const auto save = worker_.SaveAsync(kCheckpoints, timeline().State(rank_, worker_.steps()),
                                      SavesIncrementally());
  WatchSave(save.written);
  background_saves_.push_back(save.written);
  co_await save.fixed;
  timeline().EndAligning(rank_, worker_.steps());
}

void Program::WatchSave(const Future& save) {
  save.WatchReply([this, steps = worker_.steps()](const Buffer& checkpoint) {
    stage_.ledger.saves.push_back({std::string(checkpoint.text()), rank_, steps});
  });
  save.Watch([this](const Status& result) {
    if (result.code() == Code::kResourceExhausted && timeline().flooded())
      return timeline().Told(rank_);
    Require(result.ok() || worker_.stopped() || stage_.excuses_save(result.code()),
            "a save failed: ", result);
  });
}

void Program::Must(const Future& call) {
  call.Watch([this](const Status& result) {
    Require(result.ok() || worker_.stopped(), "a call failed: ", result);
  });
}

void Program::MayReportStep(const Future& call) {
  call.Watch([this](const Status& result) {
    if (result.ok() || worker_.stopped()) return;
    Require(result.code() == Code::kResourceExhausted && timeline().flooded(),
            "a call failed: ", result);
    timeline().Told(rank_);
  });
}

WorkerProcess::Impatience Program::DrawImpatience(double odds) {
  if (!random_.Chance(odds)) return {};
  if (random_.Chance(0.3)) return {.cancels = true};
  return {.timeout = random_.UpTo(2 * stage_.round_trip)};
}

}  // namespace gradwire::sim
