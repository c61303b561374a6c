#include "coordinator/save.h"

#include <algorithm>
#include <iterator>

#include "base/limits.h"
#include "checkpoint/folder.h"
#include "checkpoint/worker_file.h"
#include "partition/clocks.h"
#include "partition/rounds.h"
#include "partition/worker_states.h"
#include "wire/codec.h"

namespace gradwire::ps {

void Save::Start() {
  TableCall hold = MergingClocks(JobCall(*client_.sharding(), ops::Hold{options_.number}), clocks_);
  hold.timeout = 3 * config_.heartbeat_timeout;
  Submit(std::move(hold), &Save::Merge);
}

// Only the masters write files, so they need every change of the steps that the hold has counted.
void Save::Merge() {
  if (layout_.server_groups == 1) return TakeCapture();
  Submit(JobCall(*client_.sharding(), ops::Flush{}), &Save::TakeCapture);
}

void Save::TakeCapture() {
  for (const fb::SaveId& id : state_.course.lineage)
    manifest_.lineage.push_back({id.run(), id.save()});
  manifest_.lineage.at(0).save = options_.number;
  for (const auto& [id, member] : state_.view.members) {
    if (id.role != Role::kWorker) continue;
    manifest_.step = std::max(manifest_.step, SavedSteps(*clocks_, layout_, id.rank));
    manifest_.worker_ids.resize(id.rank + 1);
    manifest_.worker_ids[id.rank] = member.node_id;
  }
  for (int rank = 0; rank < std::ssize(manifest_.worker_ids); ++rank) {
    const bool known = state_.view.Find({Role::kWorker, rank}) != nullptr;
    manifest_.worker_steps.push_back(known ? SavedSteps(*clocks_, layout_, rank) : manifest_.step);
  }
  clocks_->requested = options_.requested;
  if (options_.incremental) manifest_.bases = options_.chains.BasesIn(options_.folder);
  clocks_->since = manifest_.bases.empty() ? 0 : manifest_.bases.front().save.save;
  clocks_->kept_saves = options_.chains.LastSaves();
  TableCall call =
      JobCall(*client_.sharding(), ops::Capture{options_.number}, wire::Pack(*clocks_));
  call.sink = [this](size_t /*piece*/, const Buffer& reply) { return OnCaptured(reply); };
  Submit(std::move(call), &Save::MakeDraft);
}

Status Save::OnCaptured(const Buffer& reply) {
  GW_ASSIGN(const auto captured, wire::Unpack<fb::CapturedT>(reply.text()));
  if (!captured.clocks) return {Code::kInternal, "a partition's capture is malformed"};
  updated_ |= captured.clocks->updated;
  restores_.insert(captured.clocks->restored);
  ReviewFailedSteps(*captured.clocks);
  sizes_.whole += captured.whole_bytes;
  sizes_.incremental += captured.incremental_bytes;
  for (const auto& table : captured.tables) {
    if (table->tuning.empty()) return {Code::kInternal, "a partition's capture is malformed"};
    // A Tune may have reached only some partitions. If any keeps velocities, so must the table.
    fb::TableImageT& known = tables_[table->spec];
    if (known.tuning.empty() || table->tuning.back() >= known.tuning.back()) known = *table;
  }
  for (const auto& state : captured.states) {
    if (state->rank < 0 || state->rank >= limits::kNodesPerRole) continue;
    StateParts parts = PartsOf(*state);
    GW_RETURN_IF_ERROR(CheckParts(parts));
    if (const Buffer own = TakeOwnState(parts); !own.empty()) {
      std::vector<std::string>& states = manifest_.worker_states;
      states.resize(std::max<size_t>(states.size(), state->rank + 1));
      states[state->rank] = own.text();
    }
    if (!parts.empty()) parts_[state->rank] = std::move(parts);
  }
  return {};
}

// A model that lacks part of a step is saved only once the program has been told and has gone on.
void Save::ReviewFailedSteps(const fb::ClocksT& clocks) {
  const fb::FailedStepT* forbidding = UntoldStep(clocks, state_.view);
  for (const auto& failed : clocks.failed_steps) {
    failed_steps_.insert(failed->step);
    if (failed->step + 1 == AppliedBy(clocks, failed->group)) forbidding = failed.get();
  }
  if (forbidding != nullptr) step_failure_ = CauseOf(*forbidding);
}

Status Save::ListTables() {
  std::set<std::string> names;
  for (const auto& [json, image] : tables_) {
    GW_ASSIGN(auto spec, store::Spec::FromJson(json));
    if (!names.insert(spec.name).second)
      return Fail(Code::kUnavailable, "table ", Quote(spec.name), " was being opened");
    GW_ASSIGN(const auto settings,
              store::OptimizerSettings(spec.options.optimizer).With(image.tuning));
    manifest_.tables.push_back({std::move(spec), settings, image.origin == fb::Origin::Imported});
  }
  return {};
}

void Save::MakeDraft() {
  if (!options_.requested && !updated_) return End(std::string());
  if (restores_.size() > 1) {
    return End(Status(Code::kFailedPrecondition,
                      "only some partitions have the restored model; restore again"));
  }
  if (!step_failure_.ok()) return End(step_failure_);
  if (const Status listed = ListTables(); !listed.ok()) return End(listed);
  std::ranges::set_union(state_.course.incomplete_steps, failed_steps_,
                         std::back_inserter(manifest_.incomplete_steps));
  if (!options_.chains.IsWorthExtending(options_.folder, sizes_)) manifest_.bases.clear();
  options_.captured();
  const auto begin = [this](Disk& disk) -> Status {
    if (!checkpoint::HasBases(disk, options_.folder, manifest_.bases, layout_.partitions))
      manifest_.bases.clear();
    GW_ASSIGN(draft_, checkpoint::BeginCheckpoint(disk, options_.folder, manifest_.lineage));
    return {};
  };
  OnDisk(begin, [this] { WriteFiles(); });
}

void Save::WriteFiles() {
  const fb::WriteOrderT order{.folder = draft_, .incremental = !manifest_.bases.empty()};
  TableCall write =
      JobCall(*client_.sharding(), ops::WriteCapture{options_.number}, wire::Pack(order));
  std::erase_if(write.pieces, [this](const Piece& piece) {
    return MasterOf(layout_, piece.partition) != piece.partition;
  });
  manifest_.partitions = layout_.partitions;
  manifest_.shards.resize(layout_.partitions);
  write.sink = [this, pieces = write.pieces](size_t piece, const Buffer& reply) {
    return OnWritten(pieces[piece].partition, reply);
  };
  Submit(std::move(write), &Save::Commit);
}

Status Save::OnWritten(uint32_t partition, const Buffer& reply) {
  GW_ASSIGN(const auto file, wire::Unpack<fb::WrittenFileT>(reply.text()));
  const uint32_t slice = partition % layout_.partitions;
  checkpoint::ShardFile& shard =
      manifest_.shards[slice] = {slice, file.name, file.bytes, file.checksum};
  for (const auto& table : file.rows) shard.rows[table->name] = table->rows;
  for (const auto& table : file.changes) shard.changes[table->name] = {table->erased, table->rows};
  return {};
}

Status Save::WriteWorkerFiles(Disk& disk) {
  if (!manifest_.worker_files.empty()) return {};
  for (const auto& [rank, parts] : parts_) {
    GW_ASSIGN(const auto file, checkpoint::WriteWorkerFile(disk, draft_, rank, parts));
    manifest_.worker_files.push_back(file);
  }
  return {};
}

void Save::Commit() {
  look_until_ = std::min(
      look_until_, endpoint_.loop().Now() + checkpoint::LongestCaching(config_.heartbeat_timeout));
  const auto commit = [this, &log = endpoint_.world().log](Disk& disk) -> Status {
    GW_RETURN_IF_ERROR(WriteWorkerFiles(disk));
    GW_ASSIGN(const auto committed,
              checkpoint::CommitCheckpoint(disk, draft_, manifest_, config_.checkpoint_keep));
    log.Info("checkpoint", {{"folder", draft_},
                            {"step", manifest_.step},
                            {"bytes", manifest_.bytes()},
                            {"bases", manifest_.bases.size()}});
    if (!committed.pruning.ok()) log.Warn("prune_failed", {{"cause", committed.pruning.message()}});
    return {};
  };
  OnDisk(commit, [this] {
    options_.chains.NoteSaved(options_.folder, draft_, manifest_, sizes_);
    End(draft_);
  });
}

void Save::Submit(TableCall call, Stage next) {
  client_.Submit(std::move(call), [self = shared_from_this(), next](const Status& status) {
    if (status.ok()) return (*self.*next)();
    const bool retry =
        status.code() == Code::kCancelled || status.code() == Code::kDeadlineExceeded;
    self->End(Status(retry ? Code::kUnavailable : status.code(), std::string(status.message())));
  });
}

void Save::OnDisk(std::function<Status(Disk&)> work, Task next) {
  endpoint_.world().OnDisk(
      options_.folder,
      [this, self = shared_from_this(), work = std::move(work), next = std::move(next)]() mutable {
        const Status status =
            CatchLackOfMemory("write the checkpoint", [&] { return work(endpoint_.world().disk); });
        // The loop gets the last reference, since the save must be destroyed on the loop.
        endpoint_.loop().Post([self = std::move(self), next = std::move(next), status] {
          status.ok() ? next() : self->OnDiskFailed(status);
        });
      });
}

void Save::OnDiskFailed(const Status& cause) {
  const bool committing = look_until_ != kNever;
  if (!committing || cause.code() != checkpoint::kNotShared ||
      endpoint_.loop().Now() >= look_until_) {
    return End(cause);
  }
  options_.after(checkpoint::kLookAgainAfter, [self = shared_from_this()] { self->Commit(); });
}

void Save::End(Result<std::string> result) {
  TableCall release = JobCall(*client_.sharding(), ops::Release{options_.number});
  if (result.ok() || draft_.empty()) {
    client_.Submit(std::move(release), {});
    const bool reports = !step_failure_.ok() && !result.ok();
    return options_.ended(std::move(result), reports ? *failed_steps_.rbegin() + 1 : 0);
  }
  // Once released, a server removes any file that it goes on to finish. The other files are removed
  // here, before anybody hears of the failure. The next save tries again for any that remain.
  release.timeout = config_.heartbeat_timeout;
  client_.Submit(std::move(release), [this, self = shared_from_this(), result](const Status&) {
    const auto abandon = [this](Disk& disk) {
      std::ignore = checkpoint::AbandonCheckpoint(disk, draft_);
      return Status();
    };
    OnDisk(abandon, [this, result] { options_.ended(result, 0); });
  });
}

}  // namespace gradwire::ps
