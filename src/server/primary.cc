#include "server/primary.h"

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "cluster/scheduler_client.h"
#include "partition/clocks.h"
#include "store/page_pool.h"

namespace gradwire::ps {
namespace {

// What the logs of all partitions may keep for backups that are behind.
constexpr uint64_t kLogBytes = limits::kGiB;
// One partition's log may take this part of the lane's memory while a new copy is made, and the
// rows that a save has yet to write this part. A small lane has the least amount for its save.
constexpr uint64_t kCopyLogPart = 16;
constexpr uint64_t kSavePart = 8;
constexpr uint64_t kLeastForSave = 16 * limits::kMiB;

}  // namespace

void Primary::Update() {
  const cluster::View& view = lane_.view();
  const auto copies = std::span(view.placements[replica_.partition].copies).subspan(1);
  std::erase_if(streams_, [&](const auto& entry) {
    return std::ranges::count(copies, entry.first, &fb::Copy::ticket) == 0;
  });
  for (const fb::Copy& copy : copies) {
    const auto stream = streams_.try_emplace(
        copy.ticket(), lane_, replica_, copy,
        BackupStream::Listeners{std::bind_front(&Primary::TakeOver, this), [this] { Proceed(); }});
    if (copy.in_sync()) stream.first->second.SetInSync();
  }
  if (open_) AppendDepartures();
  Proceed();
}

const BackupStream* Primary::Unheard() const {
  for (const auto& [ticket, stream] : streams_) {
    if (stream.counts() && !stream.greeted()) return &stream;
  }
  return nullptr;
}

// Another backup may have sent the first of these already. If its history is another, it counts.
void Primary::TakeOver(Appends ahead) {
  for (size_t i = 0; i < ahead.ops.size() && !open_; ++i) {
    const fb::LogEntry& entry = ahead.entries[i];
    if (replica_.log.Continues({entry.index(), entry.index_epoch()})) continue;
    if (entry.index() != replica_.log.last().index + 1) break;
    if (const Status followed = replica_.Follow(entry, std::move(ahead.ops[i])); !followed.ok())
      return lane_.fail(followed);
    progress_index_ = round_index_ = entry.index();
  }
  for (auto& [ticket, stream] : streams_) stream.SendLog();
}

void Primary::Open() {
  open_ = true;
  time_zero_ = lane_.Now() - std::chrono::milliseconds(replica_.state->shards().time());
  AppendDepartures();
  for (ClientOp& client : std::exchange(early_, {})) Submit(std::move(client), {});
}

// A worker finishes only after its last step is acknowledged, so it does not matter when each
// partition hears that the worker has left.
void Primary::AppendDepartures() {
  const cluster::View& view = lane_.view();
  const int group = static_cast<int>(replica_.partition) / view.layout.partitions;
  departed_.resize(view.departed.size());
  for (int rank = 0; rank < std::ssize(departed_); ++rank) {
    const uint32_t generation = view.departed[rank];
    if (std::exchange(departed_[rank], generation) != generation &&
        cluster::ServerGroupOfWorker(view.layout, rank) == group &&
        !replica_.state->step_clock().HasLeft(rank, generation)) {
      AppendOwn({.kind = ops::Leave{}, .writer = rank, .generation = generation});
    }
  }
}

void Primary::Submit(ClientOp&& client, const store::FoundRows& found) {
  if (!IsWrite(client.op.kind)) return Answer(std::move(client), kNever, found);
  if (!open_) return early_.push_back(std::move(client));
  std::optional<Status> result = replica_.state->Check(client.op);
  if (!result) result = WaitForRoom(client.op);
  if (result && (result->code() == kRetry || result->code() == kWaiting))
    return client.reply->Set(client.part, *result);
  if (!result) {
    std::optional<Op> refusal = RefusalOf(client.op);
    result = Append(refusal ? *refusal : client.op, found);
  }
  // A duplicate waits too: its original may not have reached the backups.
  Commit(std::move(client), std::move(*result));
}

std::optional<Status> Primary::WaitForRoom(const Op& write) const {
  const store::PagePool& pool = *lane_.shards.pages;
  if (capture_writer_.holds_tables() &&
      (CarriesRows(write.kind) || Is<ops::Erase, ops::Keep>(write.kind))) {
    const uint64_t held = pool.held_bytes();
    if (held > kLeastForSave && held * (kSavePart + 1) > pool.used_bytes())
      return Status(kWaiting, "a checkpoint");
  }
  if (const Partition& state = *replica_.state; state.IsAhead(write)) {
    // The server's other partitions are likely to have as much staged as this one.
    const uint64_t staged = state.step_buffer().bytes() + write.payload.size();
    if (!lane_.memory.CouldStage(staged * lane_.server_copies, lane_.server_shards()))
      return state.WaitBehind(write);
  }
  if (replica_.log.bytes() <= kLogBytes / lane_.view().layout.partitions) return {};
  const auto slowest = std::ranges::min_element(
      streams_, {}, [](const auto& entry) { return entry.second.needs_after(); });
  if (slowest == streams_.end() ||
      (!slowest->second.counts() && replica_.log.bytes() <= pool.used_bytes() / kCopyLogPart)) {
    return {};
  }
  return Status(kWaiting, slowest->second.name());
}

void Primary::StepAhead(ClientOp&& client) {
  client.op.kind = ops::Step{std::get<ops::StepAhead>(client.op.kind).turns};
  client.op.sequence = 0;
  Status result = Append(client.op);
  Commit(std::move(client), std::move(result));
}

void Primary::Commit(ClientOp&& client, Status result) {
  Uncommitted write{replica_.log.last().index, {}, std::move(client)};
  if (!result.ok()) write.answer = std::move(result);
  if (streams_.empty() && uncommitted_.empty()) {
    AnswerWrite(std::move(write));
    return Proceed();
  }
  // Later writes may be applied before the commit, and must not show in these values.
  if (!write.answer && Is<ops::PushPull>(write.client.op.kind)) {
    write.answer = Read(write.client.op, {.reply = write.client.reply->PlaceOf(write.client.part)});
    if (write.answer->status().code() == kWaiting) write.answer.reset();
  }
  uncommitted_.push_back(std::move(write));
  Proceed();
}

void Primary::AnswerWrite(Uncommitted&& write) {
  if (!write.answer) return Answer(std::move(write.client), kNever);
  write.client.reply->Set(write.client.part, std::move(*write.answer));
}

// Replicas must give the same results, so a lack of memory enters the log as a write of its own.
std::optional<Op> Primary::RefusalOf(const Op& write) {
  if (!CarriesRows(write.kind) && !replica_.state->shards().AddsShards(write)) return {};
  const MemoryBudget::Room room =
      lane_.memory.RoomFor(write.payload.size(), write.keys, lane_.server_shards());
  if (room == MemoryBudget::Room::kPlenty) return {};
  if (room == MemoryBudget::Room::kReserve && !replica_.state->shards().Grows(write)) return {};
  Op refusal = write;
  refusal.kind = ops::Refuse{};
  refusal.payload = Buffer::Copy(lane_.memory.Refusal().message());
  return refusal;
}

Status Primary::Append(Op& op, const store::FoundRows& found) {
  const Time now = std::max({lane_.last_request, lane_.last_tick, time_zero_});
  op.time = std::chrono::duration_cast<std::chrono::milliseconds>(now - time_zero_).count();
  const uint64_t progress = replica_.state->progress();
  const StepBuffer& steps = replica_.state->step_buffer();
  const uint64_t failures = steps.failures();
  Status result = replica_.state->Apply(op, found);
  if (steps.failures() != failures && !steps.failed_steps().empty()) {
    const fb::FailedStepT& failed = steps.failed_steps().back();
    lane_.log().Repeating(LogLevel::kError, "step_failed",
                          {{"step", failed.step},
                           {"code", ToString(CauseOf(failed).code())},
                           {"cause", failed.message}});
  }
  if (!result.ok()) {
    lane_.log().Repeating(LogLevel::kWarning, "write_refused",
                          {{"peer", op.writer < 0 ? NodeId{} : NodeId{Role::kWorker, op.writer}},
                           {"code", ToString(result.code())},
                           {"cause", result.message()}});
  }
  if (const auto* take = std::get_if<ops::Capture>(&op.kind); take != nullptr && result.ok())
    capture_writer_.Allow(take->save, replica_.state->TakeCapturedTables());
  if (const auto* end = std::get_if<ops::Release>(&op.kind)) capture_writer_.Release(end->save);
  if (Is<ops::Hold>(op.kind)) capture_writer_.Release(UINT64_MAX);
  // The entry will be kept for a while, and its payload would keep its whole request with it.
  if (!std::ranges::all_of(streams_ | std::views::values, &BackupStream::counts))
    op.payload = Buffer::Copy(op.payload.bytes());
  streams_.empty() ? replica_.log.Pass(epoch_) : replica_.log.Append({epoch_, result.code(), op});
  if (replica_.state->progress() != progress) progress_index_ = replica_.log.last().index;
  for (auto& [ticket, stream] : streams_) stream.SendLog();
  return result;
}

void Primary::Proceed() {
  if (!open_ && Unheard() != nullptr) return;
  if (!open_) Open();
  const Rounds& rounds = replica_.state->rounds();
  if (rounds.due()) {
    AppendOwn({.kind = ops::BeginRound{}});
    round_index_ = replica_.log.last().index;
  }
  uint64_t committed = replica_.log.last().index;
  for (const auto& [ticket, stream] : streams_) {
    if (stream.counts()) committed = std::min(committed, stream.acknowledged());
  }
  if (rounds.open_round() != 0 && committed >= round_index_ && !std::exchange(round_sent_, true))
    SendRound();

  for (; !uncommitted_.empty() && uncommitted_.front().index <= committed;
       uncommitted_.pop_front()) {
    AnswerWrite(std::move(uncommitted_.front()));
  }
  uint64_t unneeded = replica_.log.last().index;
  for (const auto& [ticket, stream] : streams_) unneeded = std::min(unneeded, stream.needs_after());
  replica_.log.Trim(unneeded);
  if (committed >= progress_index_ &&
      std::exchange(progress_seen_, progress_index_) != progress_index_)
    RetryParked();
}

Result<Buffer> Primary::Read(const Op& op, const Prepared& prepared) {
  if (Is<ops::WriteCapture>(op.kind)) return capture_writer_.Write(op);
  Result<Buffer> answer = replica_.state->Answer(op, prepared);
  // A read that waits for a worker always says so, since that is how a deadlock is found.
  if (answer.status().code() == kWaiting) return answer;
  // A step that the backups lack may yet be applied with another quorum, by another primary.
  if (const BackupStream* behind = Lacking(progress_index_);
      behind != nullptr && !IsWrite(op.kind)) {
    const auto shard = replica_.state->shards().Find(op.table);
    if (shard.ok() && (*shard)->spec().synchronous()) return Status(kWaiting, behind->name());
  }
  return answer;
}

// `since` is when the operation was first parked, or kNever.
void Primary::Answer(ClientOp&& client, Time since, const store::FoundRows& found) {
  Result<Buffer> result = Read(client.op, {found, client.reply->PlaceOf(client.part)});
  if (result.status().code() == kWaiting) {
    const Time now = lane_.Now();
    since = std::min(since, now);
    // After one heartbeat the client is told whom it waits for, which also shows the lane is alive.
    if (now - since < cluster::HeartbeatInterval(lane_.config.heartbeat_timeout)) {
      parked_.emplace_back(since, std::move(client));
      return;
    }
  }
  client.reply->Set(client.part, std::move(result));
}

void Primary::RetryParked() {
  for (auto& [since, client] : std::exchange(parked_, {})) Answer(std::move(client), since);
}

void Primary::Tick() {
  for (auto& [ticket, stream] : streams_) stream.Tick();
  // Writes carry the time, and without them rows would not expire.
  if (open_ && replica_.state->shards().keeps_time() &&
      Lacking(replica_.log.last().index) == nullptr) {
    AppendOwn({.kind = ops::Elapse{}});
    Proceed();
  }
  RetryParked();
  if (!open_) return;

  // Training must go on if the scheduler dies in the middle of a save.
  const Time now = lane_.Now();
  const uint64_t held_for = replica_.state->step_clock().held_for();
  if (held_for != hold_seen_.first) hold_seen_ = {held_for, now};
  const auto& capture = replica_.state->capture();
  const uint64_t save = held_for != 0 ? held_for : capture ? capture->save : 0;
  const bool orphaned = save != 0 && TermOfSave(save) < lane_.view().summary.term;
  // With server groups, a save holds the steps for as long as an exchange between them takes.
  const Duration longest = lane_.view().layout.server_groups == 1 ? lane_.config.heartbeat_timeout
                                                                  : lane_.config.lost_timeout;
  if (orphaned || (held_for != 0 && now - hold_seen_.second > longest)) {
    AppendOwn({.kind = ops::Release{save}});
    Proceed();
  }
}

const BackupStream* Primary::Laggard() const {
  if (!early_.empty()) return Unheard();
  return uncommitted_.empty() ? nullptr : Lacking(uncommitted_.front().index);
}

const BackupStream* Primary::Lacking(uint64_t index) const {
  for (const auto& [ticket, stream] : streams_) {
    if (stream.counts() && stream.acknowledged() < index) return &stream;
  }
  return nullptr;
}

void Primary::SendRound() {
  const cluster::View& view = lane_.view();
  const Rounds& rounds = replica_.state->rounds();
  const Op merge{
      .kind = ops::Merge{},
      .writer = GroupWriter(static_cast<int>(replica_.partition) / view.layout.partitions),
      .generation = 1,
      .partition = MasterOf(view.layout, replica_.partition),
      .sequence = rounds.open_round(),
      .watermark = rounds.open_round(),
      .payload = rounds.outgoing()};
  round_call_ = {lane_.endpoint, view.LaneOf(view.placements[merge.partition].copies[0]),
                 PackRequest(merge), lane_.config.heartbeat_timeout,
                 [this](const Result<rpc::Message>& reply) { OnRoundAnswered(reply); }};
}

void Primary::OnRoundAnswered(const Result<rpc::Message>& reply) {
  const auto results = reply.ok() ? UnpackReply(*reply, 1) : reply.status();
  const Result<Buffer> rows = results.ok() ? results->front() : results.status();
  if (!rows.ok()) {
    if (rows.status().code() != kRetry && rows.status().code() != kWaiting) {
      lane_.log().Repeating(LogLevel::kWarning, "merge_failed",
                            {{"cause", rows.status().message()}});
    }
    return round_timer_.After(std::chrono::milliseconds(50), [this] { SendRound(); });
  }
  round_sent_ = false;
  AppendOwn({.kind = ops::EndRound{}, .payload = *rows});
  Proceed();
}

}  // namespace gradwire::ps
