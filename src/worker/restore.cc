#include "worker/restore.h"

#include <algorithm>
#include <map>

#include "checkpoint/folder.h"
#include "checkpoint/worker_file.h"
#include "partition/worker_states.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

constexpr int kLoadsInFlight = 8;

}  // namespace

void Restore::OnDisk(auto work, auto next) {
  endpoint_.world().OnDisk(options_.folder, [this, work = std::move(work), next = std::move(next),
                                             self = shared_from_this()]() mutable {
    auto result = work(endpoint_.world().disk);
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
    Meet(fb::Purpose::Restore, "", report_, [this](const fb::GatheredT& met) { OnMet(met); });
  }));
}

void Restore::OnMet(const fb::GatheredT& gathered) {
  const fb::ConclusionT& conclusion = *gathered.conclusion;
  const Status failure = cluster::FailureIn(conclusion);
  const bool switched = failure.ok() && !conclusion.again && !gathered.repeated;
  paused_ = false;
  client_.Unpause(switched ? std::optional(report_.step) : std::nullopt);
  if (conclusion.again) return Begin(conclusion);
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

void Restore::Begin(const fb::ConclusionT& plan) {
  report_ = {.checkpoint = plan.checkpoint, .attempt = plan.attempt};
  share_ = std::make_shared<Share>();
  OnDisk(
      [share = share_, plan, rank = options_.rank](Disk& disk) {
        auto chosen = checkpoint::OpenCheckpoint(disk, plan.checkpoint);
        if (chosen.status().code() == Code::kNotFound) {
          return Fail(Code::kFailedPrecondition, "only some workers see ", plan.checkpoint,
                      "; restore from a folder that all hosts share");
        }
        GW_ASSIGN(share->checkpoint, std::move(chosen));
        return ReadOwnPart(disk, plan, rank, *share);
      },
      [this, attempt = plan.attempt](const Status& read) {
        read.ok() ? Prepare(attempt) : Report(read);
      });
}

Status Restore::ReadOwnPart(Disk& disk, const fb::ConclusionT& plan, int rank, Share& share) {
  const size_t index = std::ranges::find(plan.ranks, rank) - plan.ranks.begin();
  if (index == plan.ranks.size() || plan.node_ids.size() != plan.ranks.size())
    return {Code::kInternal, "the scheduler's plan for the restore is malformed"};
  share.next_file = index;
  share.stride = plan.ranks.size();

  const checkpoint::Manifest& manifest = share.checkpoint.manifest;
  const size_t saved = MatchWorkers(plan.ranks, plan.node_ids, manifest.worker_ids)[index];
  share.step = saved < manifest.worker_steps.size() ? manifest.worker_steps[saved] : manifest.step;
  if (const auto& files = manifest.worker_files; !files.empty()) {
    const auto own = std::ranges::find(files, saved, &checkpoint::WorkerFile::rank);
    const checkpoint::WorkerFile& file = own != files.end() ? *own : files.front();
    GW_ASSIGN(share.state, ReadWorkerFile(disk, share.checkpoint, file));
  }
  if (saved < manifest.worker_states.size())
    share.state[kOwnState] = Buffer::Copy(manifest.worker_states[saved]);
  return {};
}

void Restore::Prepare(uint64_t attempt) {
  error_ = {};
  read_all_ = false;
  const checkpoint::Manifest& manifest = share_->checkpoint.manifest;
  report_.step = share_->step;
  for (const checkpoint::SaveId& id : manifest.lineage)
    report_.lineage.emplace_back(id.run, id.save);
  report_.incomplete_steps = manifest.incomplete_steps;
  state_ = PackState(std::exchange(share_->state, {}));

  const Sharding& sharding = *client_.sharding();
  Load(PartitionCall(sharding.first(), ops::LoadState{attempt}, state_));
  for (const checkpoint::SavedTable& table : manifest.tables) {
    const fb::TableImageT image{
        .spec = table.spec.ToJson(),
        .tuning = table.settings.Numbers(),
        .origin = table.values_only ? fb::Origin::Imported : fb::Origin::Saved};
    Load(OnTable(table.spec, JobCall(sharding, ops::Prepare{attempt}, wire::Pack(image))));
  }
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
             Disk& disk) { return NextLoad(disk, *share, *sharding, attempt); },
         [this](Result<std::optional<TableCall>> call) {
           reading_ = false;
           read_all_ = !call.ok() || !call->has_value();
           if (error_.ok()) error_ = call.status();
           if (!read_all_) Load(std::move(**call));
           Pump();
         });
}

Result<std::optional<TableCall>> Restore::NextLoad(Disk& disk, Share& share,
                                                   const Sharding& sharding, uint64_t attempt) {
  const std::vector<checkpoint::ShardFile>& files = share.checkpoint.manifest.shards;
  while (share.reader || share.next_file < files.size()) {
    if (!share.reader) {
      const checkpoint::ShardFile& file = files[share.next_file];
      share.next_file += share.stride;
      GW_RETURN_IF_ERROR(VerifyShard(disk, share.checkpoint, file));
      GW_ASSIGN(auto reader, checkpoint::ShardReader::Open(disk, share.checkpoint, file));
      share.reader.emplace(std::move(reader));
    }
    GW_ASSIGN(const auto batch, share.reader->Next());
    if (batch) {
      const ops::Kind kind =
          batch->table->values_only ? ops::Kind(ops::LoadValues{attempt}) : ops::Load{attempt};
      return std::optional(LoadCall(sharding, batch->table->spec, kind, batch->rows));
    }
    share.reader.reset();
  }
  return std::optional<TableCall>();
}

std::vector<size_t> MatchWorkers(const std::vector<int>& ranks,
                                 const std::vector<std::string>& node_ids,
                                 const std::vector<std::string>& saved_ids) {
  constexpr size_t kNone = SIZE_MAX;
  std::map<std::string_view, size_t> by_id;
  for (size_t rank = 0; rank < saved_ids.size(); ++rank) {
    if (!saved_ids[rank].empty()) by_id.emplace(saved_ids[rank], rank);
  }
  std::vector<size_t> matches(ranks.size(), kNone);
  std::vector<bool> taken(saved_ids.size());
  for (size_t i = 0; i < ranks.size(); ++i) {
    if (const auto named = by_id.extract(node_ids[i])) taken[matches[i] = named.mapped()] = true;
  }
  for (size_t i = 0; i < ranks.size(); ++i) {
    const auto rank = static_cast<size_t>(ranks[i]);
    if (matches[i] != kNone || (rank < taken.size() && taken[rank])) continue;
    matches[i] = rank;
    if (rank < taken.size()) taken[rank] = true;
  }
  auto spare = taken.begin();
  for (size_t& match : matches) {
    if (match != kNone || (spare = std::find(spare, taken.end(), false)) == taken.end()) continue;
    match = spare++ - taken.begin();
  }
  return matches;
}

}  // namespace gradwire::ps
