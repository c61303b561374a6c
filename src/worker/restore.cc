#include "worker/restore.h"

#include "checkpoint/series.h"
#include "partition/worker_states.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

constexpr int kLoadsInFlight = 8;

}  // namespace

void Restore::OnDisk(auto work, auto next) {
  endpoint_.world().OnDisk(options_.folder, [this, work = std::move(work), next = std::move(next),
                                             self = shared_from_this()]() mutable {
    auto result =
        CatchLackOfMemory("read the checkpoint", [&] { return work(endpoint_.world().disk); });
    // The loop gets the last reference, since the workflow must be destroyed on the loop.
    endpoint_.loop().Post([this, self = std::move(self), next, done = std::move(result)]() mutable {
      if (!over()) next(std::move(done));
    });
  });
}

void Restore::Start() {
  OnDisk(
      [folder = options_.folder](Disk& disk) { return checkpoint::OpenCheckpoint(disk, folder); },
      [this](const Result<checkpoint::Checkpoint>& newest) {
        if (newest.ok()) report_.checkpoint = newest->folder;
        report_.underway = options_.underway;
        Report(newest.status());
      });
}

void Restore::OnEnd() {
  if (std::exchange(paused_, false)) client_.Unpause({});
}

// No other call of this worker is under way when the tables switch, so each sees one model whole.
void Restore::Report(const Status& own) {
  report_.code = static_cast<uint8_t>(own.code());
  report_.error = own.message();
  paused_ = true;
  client_.Pause(Then([this] {
    Meet(fb::Purpose::Restore, options_.warm ? options_.warm->subject : "", report_,
         [this](const fb::GatheredT& met) { OnMet(met); });
  }));
}

void Restore::OnMet(const fb::GatheredT& gathered) {
  const fb::ConclusionT& conclusion = *gathered.conclusion;
  const Status failure = cluster::FailureIn(conclusion);
  const bool switched = failure.ok() && !conclusion.again && !gathered.repeated;
  paused_ = false;
  client_.Unpause(switched && !options_.warm ? std::optional(report_.step) : std::nullopt);
  if (conclusion.again) return Begin(conclusion);
  if (options_.warm)
    return failure.ok() ? EndWarmStart(conclusion, gathered.repeated) : End(failure);
  if (gathered.repeated) return ReadLiveState(failure);
  if (!switched) return End(failure);
  endpoint_.world().log.Info("restored", {{"folder", report_.checkpoint}, {"step", report_.step}});
  End(state_);
}

void Restore::ReadLiveState(const Status& failure) {
  TableCall call = PartitionCall(client_.sharding()->first(), ops::State{});
  call.sink = [this](size_t /*piece*/, const Buffer& reply) {
    state_ = Buffer::Copy(reply.bytes());
    return Status();
  };
  Call(std::move(call), [this, failure] {
    const auto parts = UnpackState(state_.text());
    const bool moved = parts.ok() && parts->contains(kOwnState) && meetings_.GoOnFromSavedState();
    // A restarted worker with no state and no step yet gets the same failure as the others did, so
    // that it takes their path through the program, such as that for a job with no checkpoint.
    End(moved || failure.ok() || client_.step() > 0 ? Result<Buffer>(state_) : failure);
  });
}

void Restore::EndWarmStart(const fb::ConclusionT& conclusion, bool repeated) {
  auto result = UnpackWarmStart(wire::ToText(conclusion.warm_start));
  if (!result.ok()) return End(result.status());
  WarmStarted& started = options_.warm->result = std::move(*result);
  started.checkpoint = conclusion.checkpoint;
  if (!repeated) {
    endpoint_.world().log.Info("warm_started", {{"folder", started.checkpoint},
                                                {"loaded", started.loaded.size()},
                                                {"skipped", started.skipped.size()}});
    return End(state_);
  }
  // A worker that has trained since has no use for the saved state.
  if (client_.step() > 0) return End(PackState({}));
  share_ = std::make_shared<Share>();
  const fb::ConclusionT alone{
      .checkpoint = conclusion.checkpoint, .ranks = {options_.rank}, .node_ids = {""}};
  OnDisk([share = share_, alone,
          rank = options_.rank](Disk& disk) { return share->Open(disk, alone, rank); },
         [this](const Status& read) { read.ok() ? End(PackState(share_->state)) : End(read); });
}

void Restore::Begin(const fb::ConclusionT& plan) {
  report_ = {.checkpoint = plan.checkpoint, .attempt = plan.attempt};
  share_ = std::make_shared<Share>();
  OnDisk([share = share_, plan,
          rank = options_.rank](Disk& disk) { return share->Open(disk, plan, rank); },
         [this](const Status& read) {
           if (!read.ok()) return Report(read);
           options_.warm ? PlanWarmStart() : Prepare();
         });
}

// All workers have met since they opened their tables, so they all see the same ones.
void Restore::PlanWarmStart() {
  const auto catalog = std::make_shared<Buffer>();
  TableCall describe = PartitionCall(client_.sharding()->first(), ops::Describe{});
  describe.sink = [catalog](size_t /*piece*/, const Buffer& reply) {
    *catalog = Buffer::Copy(reply.bytes());
    return Status();
  };
  Call(std::move(describe), [this, catalog] {
    const auto open = wire::Unpack<fb::CatalogT>(catalog->text());
    auto plan =
        open.ok() ? WarmPlan::Make(share_->checkpoint, *open, options_.warm->tables, client_.step())
                  : open.status();
    if (!plan.ok()) return Report(plan.status());
    report_.warm_start = wire::ToBytes(plan->Describe().text());
    share_->warm = std::move(*plan);
    Prepare();
  });
}

void Restore::Prepare() {
  error_ = {};
  read_all_ = false;
  const checkpoint::Manifest& manifest = share_->checkpoint.manifest;
  report_.step = share_->step;
  for (const checkpoint::SaveId& id : manifest.lineage)
    report_.lineage.emplace_back(id.run, id.save);
  report_.incomplete_steps = manifest.incomplete_steps;
  state_ = PackState(share_->state);
  for (TableCall& call : share_->PrepareCalls(*client_.sharding(), report_.attempt))
    Load(std::move(call));
  share_->state.clear();
  if (loads_ == 0) Pump();
}

void Restore::Load(TableCall call) {
  ++loads_;
  client_.Submit(std::move(call), [this, self = shared_from_this()](const Status& status) {
    --loads_;
    // A failed attempt drops all that it loaded, so the error does not keep this call's Outcome.
    if (error_.ok()) error_ = Status(status.code(), std::string(status.message()));
    if (!over()) Pump();
  });
}

void Restore::Pump() {
  if (reading_) return;
  if (read_all_ || !error_.ok()) {
    if (loads_ == 0) Report(error_);
    return;
  }
  if (loads_ >= kLoadsInFlight) return;
  reading_ = true;
  OnDisk([share = share_, sharding = client_.sharding(), attempt = report_.attempt](
             Disk& disk) { return share->NextLoads(disk, *sharding, attempt); },
         [this](Result<std::optional<TableCalls>> calls) {
           reading_ = false;
           read_all_ = !calls.ok() || !calls->has_value();
           if (error_.ok()) error_ = calls.status();
           for (TableCall& call : read_all_ ? TableCalls() : std::move(**calls))
             Load(std::move(call));
           Pump();
         });
}

}  // namespace gradwire::ps
