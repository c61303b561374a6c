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
  TableCall hold = ToAll(OpKind::Hold);
  hold.timeout = 3 * config_.heartbeat_timeout;
  Call(std::move(hold), &Save::OnClocks, &Save::Merge);
}

// The masters are to have every change of the steps that have just been counted.
void Save::Merge() {
  if (layout_.server_groups == 1) return TakeCapture();
  Call(ToAll(OpKind::Flush), nullptr, &Save::TakeCapture);
}

Status Save::OnClocks(uint32_t /*partition*/, const Buffer& reply) {
  const auto clocks = wire::Unpack<fb::ClocksT>(reply.text());
  if (clocks.ok()) MergeClocks(*clocks, clocks_);
  return clocks.status();
}

void Save::TakeCapture() {
  for (const fb::SaveId& id : state_.course.lineage)
    manifest_.lineage.push_back({id.run(), id.save()});
  manifest_.lineage.at(0).save = options_.number;
  for (const auto& [id, member] : state_.view.members) {
    if (id.role != Role::kWorker) continue;
    manifest_.step = std::max(manifest_.step, SavedSteps(clocks_, layout_, id.rank));
    manifest_.worker_ids.resize(id.rank + 1);
    manifest_.worker_ids[id.rank] = member.node_id;
  }
  for (int rank = 0; rank < std::ssize(manifest_.worker_ids); ++rank) {
    const bool known = state_.view.Find({Role::kWorker, rank}) != nullptr;
    manifest_.worker_steps.push_back(known ? SavedSteps(clocks_, layout_, rank) : manifest_.step);
  }
  clocks_.requested = options_.requested;
  Call(ToAll(OpKind::Capture, wire::Pack(clocks_)), &Save::OnCaptured, &Save::MakeDraft);
}

Status Save::OnCaptured(uint32_t /*partition*/, const Buffer& reply) {
  const auto captured = wire::Unpack<fb::CapturedT>(reply.text());
  GW_RETURN_IF_ERROR(captured);
  if (!captured->clocks) return {Code::kInternal, "a partition's capture is malformed"};
  trained_ |= captured->clocks->trained;
  restores_.insert(captured->clocks->restored);
  ReviewFailedSteps(*captured->clocks);
  for (const auto& table : captured->tables) {
    if (table->tuning.empty()) return {Code::kInternal, "a partition's capture is malformed"};
    // A Tune may have reached only some partitions. If any keeps velocities, the table must.
    fb::TableImageT& known = tables_[table->spec];
    if (known.tuning.empty() || table->tuning.back() >= known.tuning.back()) known = *table;
  }
  for (const auto& state : captured->states) {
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
    auto spec = store::Spec::FromJson(json);
    GW_RETURN_IF_ERROR(spec);
    if (!names.insert(spec->name).second)
      return Fail(Code::kUnavailable, "table ", Quote(spec->name), " was being opened");
    const auto settings = store::OptimizerSettings(spec->options.optimizer).With(image.tuning);
    GW_RETURN_IF_ERROR(settings);
    manifest_.tables.push_back({std::move(*spec), *settings, image.origin == fb::Origin::Imported});
  }
  return {};
}

void Save::MakeDraft() {
  if (!options_.requested && !trained_) return End(std::string());
  if (restores_.size() > 1) {
    return End(Status(Code::kFailedPrecondition,
                      "only some partitions have the restored model; restore again"));
  }
  if (!step_failure_.ok()) return End(step_failure_);
  if (const Status listed = ListTables(); !listed.ok()) return End(listed);
  std::ranges::set_union(state_.course.incomplete_steps, failed_steps_,
                         std::back_inserter(manifest_.incomplete_steps));
  options_.captured();
  OnDisk(
      [this] {
        auto draft =
            checkpoint::BeginCheckpoint(endpoint_.world().disk, options_.folder, manifest_.lineage);
        if (draft.ok()) draft_ = *draft;
        return draft.status();
      },
      &Save::WriteFiles);
}

void Save::WriteFiles() {
  TableCall write = ToAll(OpKind::WriteCapture, Buffer::Copy(draft_));
  std::erase_if(write.pieces, [this](const Piece& piece) {
    return MasterOf(layout_, piece.partition) != piece.partition;
  });
  manifest_.partitions = layout_.partitions;
  manifest_.shards.resize(layout_.partitions);
  Call(std::move(write), &Save::OnWritten, &Save::Commit);
}

Status Save::OnWritten(uint32_t partition, const Buffer& reply) {
  const auto file = wire::Unpack<fb::WrittenFileT>(reply.text());
  GW_RETURN_IF_ERROR(file);
  const uint32_t slice = partition % layout_.partitions;
  checkpoint::ShardFile& shard =
      manifest_.shards[slice] = {slice, file->name, file->bytes, file->checksum};
  for (size_t i = 0; i < std::min(file->tables.size(), file->rows.size()); ++i) {
    shard.rows[file->tables[i]] = file->rows[i];
  }
  return {};
}

Status Save::WriteWorkerFiles(Disk& disk) {
  if (!manifest_.worker_files.empty()) return {};
  for (const auto& [rank, parts] : parts_) {
    const auto file = checkpoint::WriteWorkerFile(disk, draft_, rank, parts);
    GW_RETURN_IF_ERROR(file);
    manifest_.worker_files.push_back(*file);
  }
  return parts_.empty() ? Status() : disk.SyncFolder(draft_);
}

void Save::Commit() {
  look_until_ = std::min(
      look_until_, endpoint_.loop().Now() + checkpoint::LongestCaching(config_.heartbeat_timeout));
  OnDisk(
      [this] {
        World& world = endpoint_.world();
        GW_RETURN_IF_ERROR(WriteWorkerFiles(world.disk));
        const auto committed =
            checkpoint::CommitCheckpoint(world.disk, draft_, manifest_, config_.checkpoint_keep);
        GW_RETURN_IF_ERROR(committed);
        world.log.Info("checkpoint", {{"folder", draft_}, {"step", manifest_.step}});
        if (!committed->pruning.ok()) {
          world.log.Warn("prune_failed", {{"cause", committed->pruning.message()}});
        }
        return Status();
      },
      &Save::Succeed);
}

TableCall Save::ToAll(OpKind kind, const Buffer& payload) const {
  return JobCall(*client_.sharding(), kind, options_.number, payload);
}

void Save::Call(TableCall call, Sink sink, Stage next) {
  call.sink = [this, sink, pieces = call.pieces](size_t piece, const Buffer& reply) {
    return sink != nullptr ? (this->*sink)(pieces[piece].partition, reply) : Status();
  };
  client_.Submit(std::move(call), [self = shared_from_this(), next](const Status& status) {
    if (status.ok()) return (*self.*next)();
    const bool passing =
        status.code() == Code::kCancelled || status.code() == Code::kDeadlineExceeded;
    self->End(Status(passing ? Code::kUnavailable : status.code(), std::string(status.message())));
  });
}

void Save::OnDisk(std::function<Status()> work, Stage next) {
  endpoint_.world().OnDisk(options_.folder,
                           [self = shared_from_this(), work = std::move(work), next]() mutable {
                             const Status status = work();
                             // The loop gets the last reference, since the save is to be destroyed
                             // there.
                             rpc::Loop& loop = self->endpoint_.loop();
                             loop.Post([self = std::move(self), next, status] {
                               status.ok() ? (*self.*next)() : self->OnDiskFailed(status);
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
  TableCall release = ToAll(OpKind::Release);
  if (result.ok() || draft_.empty()) {
    client_.Submit(std::move(release), {});
    const bool reports = !step_failure_.ok() && !result.ok();
    return options_.ended(std::move(result), reports ? *failed_steps_.rbegin() + 1 : 0);
  }
  // Once released, a server removes any file that it goes on to finish. The rest are removed here,
  // before anybody hears of the failure. What cannot be is tried again by the next save.
  failure_ = result.status();
  release.timeout = config_.heartbeat_timeout;
  client_.Submit(std::move(release), [self = shared_from_this()](const Status&) {
    self->OnDisk(
        [save = self.get()] {
          std::ignore = checkpoint::AbandonCheckpoint(save->endpoint_.world().disk, save->draft_);
          return Status();
        },
        &Save::ReportFailure);
  });
}

}  // namespace gradwire::ps
