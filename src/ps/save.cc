#include "ps/save.h"

#include <algorithm>

#include "base/limits.h"
#include "checkpoint/folder.h"
#include "ps/quorum.h"
#include "ps/rounds.h"
#include "wire/codec.h"

namespace gradwire::ps {

void Save::Start() {
  TableCall hold = ToAll(OpKind::Hold);
  hold.timeout = 3 * config_.heartbeat_timeout;
  Call(std::move(hold), &Save::OnClocks, &Save::TakeCapture);
}

Status Save::OnClocks(uint32_t /*partition*/, const Buffer& reply) {
  const auto clocks = wire::Unpack<fb::ClocksT>(reply.text());
  if (clocks.ok()) MergeClocks(*clocks, clocks_);
  return clocks.status();
}

void Save::TakeCapture() {
  if (!clocks_.groups.empty()) {
    manifest_.step = std::ranges::min(clocks_.groups, {}, &fb::GroupClock::applied).applied();
  }
  Call(ToAll(OpKind::Capture, wire::Pack(clocks_)), &Save::OnCaptured, &Save::MakeDraft);
}

Status Save::OnCaptured(uint32_t /*partition*/, const Buffer& reply) {
  const auto captured = wire::Unpack<fb::CapturedT>(reply.text());
  GW_RETURN_IF_ERROR(captured);
  training_ = std::max(training_, captured->training);
  for (const auto& table : captured->tables) learning_rates_[table->spec] = table->learning_rate;
  for (const auto& state : captured->states) {
    if (state->rank < 0 || state->rank >= limits::kNodesPerRole) continue;
    std::vector<std::string>& states = manifest_.worker_states;
    states.resize(std::max<size_t>(states.size(), state->rank + 1));
    states[state->rank] = wire::ToText(state->state);
  }
  return {};
}

void Save::MakeDraft() {
  if (options_.only_if_trained && training_ != fb::Training::Begun) return End(std::string());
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

void Save::Commit() {
  for (const auto& [json, learning_rate] : learning_rates_) {
    auto spec = table::Spec::FromJson(json);
    if (!spec.ok()) return End(spec.status());
    manifest_.tables.push_back({std::move(*spec), learning_rate});
  }
  OnDisk(
      [this] {
        World& world = endpoint_.world();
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
  const Sharding& sharding = *client_.sharding();
  return ForEveryGroup(sharding, PartitionsCall(sharding, kind, options_.number, payload));
}

void Save::Call(TableCall call, Sink sink, Stage next) {
  call.sink = [this, sink, pieces = call.pieces](size_t piece, const Buffer& reply) {
    return (this->*sink)(pieces[piece].partition, reply);
  };
  client_.Submit(std::move(call), [self = shared_from_this(), next](const Status& status) {
    if (status.ok()) return (*self.*next)();
    const bool passing =
        status.code() == Code::kCancelled || status.code() == Code::kDeadlineExceeded;
    self->End(Status(passing ? Code::kUnavailable : status.code(), std::string(status.message())));
  });
}

void Save::OnDisk(std::function<Status()> work, Stage next) {
  endpoint_.world().in_background([self = shared_from_this(), work = std::move(work), next] {
    self->endpoint_.loop().Post(
        [self, next, status = work()] { status.ok() ? (*self.*next)() : self->End(status); });
  });
}

void Save::End(Result<std::string> result) {
  client_.Submit(ToAll(OpKind::Release), {});
  options_.ended(std::move(result));
}

}  // namespace gradwire::ps
