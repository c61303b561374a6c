#include "sim/worker.h"

#include <cmath>
#include <numeric>

namespace gradwire::sim {

using ps::OpKind;

WorkerProcess::WorkerProcess(Simulation& simulation, Network& network, const Config& config,
                             Ledger& ledger, Plan plan)
    : MemberProcess(simulation, network, config, StrCat("w", *config.rank)),
      ledger_(ledger),
      plan_(std::move(plan)),
      synchronous_(config.server_groups == 1),
      attendance_(main_.world().stats,
                  [this](const cluster::Question& question, auto answered) {
                    return Ask(question, std::move(answered));
                  }),
      timer_(main_.loop()),
      pulled_(Ledger::kModelKeys) {
  Register({}, [this](const auto& outlook) {
    main_.loop().Post([this, outlook] { OnOutlook(outlook); });
  });
}

WorkerProcess::~WorkerProcess() {
  Silence();
  ledger_.ForgetCallsOf(incarnation());
}

void WorkerProcess::OnOutlook(const std::shared_ptr<const cluster::Outlook>& outlook) {
  if (outlook->end || !outlook->view.Failure().ok()) {
    closed_ = true;
    timer_.Cancel();
    if (client_) client_->Close({Code::kAborted, "the job is over"});
  } else if (client_) {
    client_->OnOutlook(outlook);
  } else if (outlook->view.summary.phase == cluster::Phase::Running) {
    worker_.emplace(main_, config_, attendance_, outlook);
    client_ = &worker_->client();
    if (!outlook->self.late) return CreateTables();
    worker_->Rejoin([this](const Result<Buffer>& rejoined) {
      const Status& joined = rejoined.status();
      Require(joined.ok() || closed_, "cannot join: ", joined);
      if (joined.ok()) CreateTables();
    });
  }
}

void WorkerProcess::CreateTables() {
  const ps::Sharding& sharding = *client_->sharding();
  for (const table::Spec* spec : {&Ledger::Counts(), &Ledger::ModelSpec()}) {
    Must(ForEveryGroup(sharding,
                       PartitionsCall(sharding, OpKind::Create, 0, Buffer::Copy(spec->ToJson()))));
  }
  timer_.Every(std::chrono::milliseconds(20), [this] {
    if (client_->idle()) BeginStep();
  });
}

void WorkerProcess::BeginStep() {
  timer_.Cancel();
  const uint64_t step = client_->step();
  if (step >= plan_.last_step) return Finish(plan_.may_merge ? 2 : 0);
  PushAndPullCounts();
  if (!synchronous_) return EndStep();
  std::vector<uint64_t> keys(Ledger::kModelKeys);
  std::iota(keys.begin(), keys.end(), 0);
  Must(SparseCall(*client_->sharding(), Ledger::ModelSpec(), OpKind::Pull, PlanOf(keys), {},
                  pulled_),
       [this, step] {
         ledger_.SawModel(step, pulled_);
         EndStep();
       });
}

// Without waiting in between, and now and then with a NaN, a short time limit or a cancellation.
void WorkerProcess::PushAndPullCounts() {
  Random& random = simulation_.random;
  for (int left = random.Between(1, 3); left > 0; --left) {
    const bool poisoned = random.Chance(0.05);
    const uint64_t push = ledger_.BeginPush(poisoned);
    const std::vector<uint64_t> keys = Ledger::KeysOfPush(push);
    std::vector<float> ones(keys.size(), 1);
    if (poisoned) ones[0] = NAN;
    ps::TableCall call =
        SparseCall(*client_->sharding(), Ledger::Counts(), OpKind::Push, PlanOf(keys), ones, {});
    const bool impatient = random.Chance(0.1);
    if (impatient) call.timeout = random.UpTo(4 * network_.faults.delay);
    const bool cancelled = random.Chance(0.03);
    const uint64_t id = Submit(std::move(call), [=, this](const Status& result) {
      Require(result.ok() || poisoned || impatient || cancelled || closed_,
              "a push failed: ", result);
      ledger_.EndPush(push, result);
    });
    if (cancelled) client_->Cancel(id, {Code::kCancelled, "cancelled"});

    if (!random.Chance(0.5)) continue;
    const auto seen = std::make_shared<std::vector<float>>(keys.size());
    Must(SparseCall(*client_->sharding(), Ledger::Counts(), OpKind::Pull, PlanOf(keys), {}, *seen),
         [this, push, seen] { ledger_.SawCounts(push, *seen); });
  }
}

void WorkerProcess::EndStep() {
  const uint64_t step = client_->step();
  if (synchronous_) {
    ledger_.TookPart(*config_.rank, step);
    for (const auto& [key, gradient] : Ledger::Gradient(*config_.rank, step)) {
      Must(SparseCall(*client_->sharding(), Ledger::ModelSpec(), OpKind::Push, PlanOf({&key, 1}),
                      {&gradient, 1}, {}));
    }
  }
  Must(PartitionsCall(*client_->sharding(), OpKind::Step));
  timer_.After(simulation_.random.UpTo(plan_.thinking), [this] { BeginStep(); });
}

void WorkerProcess::Finish(int merges_left) {
  if (!client_->idle() || (merges_left > 0 && !plan_.may_merge())) {
    return timer_.After(std::chrono::milliseconds(20),
                        [this, merges_left] { Finish(merges_left); });
  }
  if (merges_left > 0) {
    return Must(
        ForEveryGroup(*client_->sharding(), PartitionsCall(*client_->sharding(), OpKind::Flush)),
        [this, merges_left] { Finish(merges_left - 1); });
  }
  done_ = true;
  Tell(rpc::Method::Finish);
}

void WorkerProcess::Must(ps::TableCall call, Task then) {
  Submit(std::move(call), [this, then = std::move(then)](const Status& result) {
    Require(result.ok() || closed_, "a call failed: ", result);
    if (result.ok() && then) then();
  });
}

uint64_t WorkerProcess::Submit(ps::TableCall call, std::function<void(const Status&)> completed) {
  return client_->Submit(std::move(call), [this, number = ledger_.BeginCall(incarnation()),
                                           completed = std::move(completed)](const Status& result) {
    ledger_.EndCall(number);
    simulation_.Mark(number + static_cast<uint64_t>(result.code()));
    completed(result);
  });
}

}  // namespace gradwire::sim
