#include "client/client.h"

#include <algorithm>
#include <ranges>

#include "base/limits.h"
#include "partition/clocks.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

std::string KindOf(const TableCall& call) {
  std::string kind = fb::EnumNameOpKind(call.kind);
  kind[0] = static_cast<char>(std::tolower(kind[0]));
  return kind;
}

std::string DescribeCall(const TableCall& call) {
  return call.table_name.empty() ? KindOf(call)
                                 : StrCat(KindOf(call), " on table ", Quote(call.table_name));
}

}  // namespace

void Client::Sequences::Finish(uint64_t sequence) {
  if (sequence != watermark) {
    finished_early.insert(sequence);
    return;
  }
  for (++watermark; !finished_early.empty() && *finished_early.begin() == watermark; ++watermark) {
    finished_early.erase(finished_early.begin());
  }
}

Client::Client(rpc::Endpoint& endpoint, const Config& config, int writer, uint32_t generation,
               std::shared_ptr<const cluster::Membership> membership)
    : endpoint_(endpoint),
      config_(config),
      writer_(writer),
      generation_(generation),
      sequences_(membership->view.placements.size()),
      route_of_(sequences_.size()),
      wait_timer_(endpoint.loop()) {
  OnMembership(std::move(membership));
  wait_timer_.Every(std::chrono::seconds(1), [this] { LogOldestWait(); });
}

std::string Client::OwedBy(const Call& call) const {
  const auto piece =
      std::ranges::find_if(call.states, [](const PieceState& state) { return !state.done; });
  if (piece == call.states.end()) return "an earlier call";
  const uint32_t partition = call.request.pieces[piece - call.states.begin()].partition;
  return NodeId{Role::kServer, membership_->view.placements[partition].copies[0].server()}
      .ToString();
}

uint64_t Client::Submit(TableCall request, Completed completed) {
  const bool concludes = request.kind == OpKind::Step || request.kind == OpKind::Idle ||
                         request.kind == OpKind::Measure;
  return Add(std::move(request), std::move(completed), concludes ? After::kAll : After::kNone);
}

uint64_t Client::Drain(Completed drained) {
  return Add({.kind = OpKind::Flush}, std::move(drained), After::kAllButWaitingReads);
}

uint64_t Client::Pause(Completed drained) {
  return paused_after_ = Add({.kind = OpKind::Flush}, std::move(drained), After::kAll);
}

void Client::Unpause(std::optional<uint64_t> step) {
  const auto held = calls_.upper_bound(std::exchange(paused_after_, UINT64_MAX));
  if (step) {
    SetStep(*step);
    heard_ = 0;
    for (auto& [id, call] : std::ranges::subrange(held, calls_.end())) {
      call.step = step_;
      if (call.request.kind == OpKind::Step) SetStep(step_ + 1);
      if (call.request.staged()) ++staged_[call.request.table].calls;
    }
  }
  Release();
}

void Client::Hear(uint64_t steps) {
  if (steps <= heard_ || !closed_.ok()) return;
  heard_ = steps;
  Submit(PartitionsCall(*sharding_, OpKind::Hear, steps), {});
}

uint64_t Client::Add(TableCall request, Completed completed, After after) {
  const uint64_t id = ++last_id_;
  Call& call = calls_.try_emplace(calls_.end(), id, endpoint_.loop())->second;
  call.request = std::move(request);
  call.completed = std::move(completed);
  call.after = after;
  call.step = step_;
  std::vector<Piece>& pieces = call.request.pieces;
  uint64_t bytes = 0;
  for (const Piece& piece : pieces) bytes += piece.bytes;
  call.error = call.request.refusal;
  if (call.error.ok() && call.request.staged()) call.error = CountStaged(call.request, bytes);
  if (!call.error.ok()) {
    pieces.clear();
    endpoint_.world().log.Repeating(LogLevel::kWarning, "write_refused",
                                    {{"peer", endpoint_.self().id},
                                     {"code", ToString(call.error.code())},
                                     {"cause", call.error.message()}});
  }
  call.pieces_left = pieces.size();
  call.states.resize(pieces.size());
  call.weight = sizeof(Call) + pieces.size() * 2 * sizeof(Piece) + bytes;
  pending_bytes_ += call.weight;
  if (call.request.kind == OpKind::Step) {
    Counter& turns = endpoint_.world().stats.turns;
    turns.Add();
    call.request.argument = turns.value();
    SetStep(step_ + 1);
    if (Logger& log = endpoint_.world().log; log.Samples(step_))
      log.Debug("step", {{"step", step_}});
  }

  if (!closed_.ok()) {
    call.deadline.After({}, [this, id] { Complete(id, closed_); });
  } else {
    ArmDeadline(id, call.began);
  }
  Release();
  return id;
}

// Servers keep these until the Step, so a loop that forgets it would exhaust their memory. The bar
// for a warning rises each time, since a program may mean to push that often.
Status Client::CountStaged(const TableCall& request, uint64_t bytes) {
  Staged& staged = staged_[request.table];
  if (staged.calls >= limits::kStagedCalls || staged.bytes >= limits::kStagedBytes) {
    return Fail(Code::kResourceExhausted, "this worker has made ", staged.calls, " writes of ",
                staged.bytes, " bytes to a synchronous table in one step, and the limits are ",
                limits::kStagedCalls, " writes and ", limits::kStagedBytes / limits::kGiB,
                " GiB; end each step with Step (job.step() in Python)");
  }
  staged.bytes += bytes;
  if (++staged.calls < overdue_at_) return {};
  endpoint_.world().log.Warn(
      "step_overdue",
      {{"table", request.table_name},
       {"calls", overdue_at_},
       {"cause", "the servers keep a synchronous table's pushes until this worker calls Step"}});
  overdue_at_ *= 2;
  return {};
}

void Client::SetStep(uint64_t step) {
  step_ = step;
  staged_.clear();
  endpoint_.world().stats.step.Set(step);
}

void Client::ArmDeadline(uint64_t id, Time from) {
  Call& call = calls_.at(id);
  const Duration timeout =
      std::max(call.request.timeout.value_or(config_.table_timeout), Duration::zero());
  call.deadline.At(Later(from, timeout), [this, id, from, timeout, &call] {
    if (!call.request.timeout && last_excuse_ > from) return ArmDeadline(id, last_excuse_);
    if (!call.request.timeout && id > paused_after_) return ArmDeadline(id, endpoint_.loop().Now());
    // A call that is queued behind others waits for what they wait for.
    const Call& oldest = id <= released_ ? call : calls_.begin()->second;
    Cancel(id,
           Fail(Code::kDeadlineExceeded, "gave up after ", FormatDuration(timeout),
                " of waiting for ", oldest.waits_for.empty() ? OwedBy(oldest) : oldest.waits_for));
  });
}

void Client::Release() {
  if (!closed_.ok()) return;
  for (auto next = calls_.upper_bound(released_); next != calls_.end(); ++next) {
    auto& [id, call] = *next;
    const auto passed = [after = call.after](const auto& earlier) {
      return after == After::kAllButWaitingReads && !IsWrite(earlier.second.request.kind) &&
             !earlier.second.waits_for.empty();
    };
    if (id > paused_after_ ||
        (call.after != After::kNone && !std::all_of(calls_.begin(), next, passed))) {
      break;
    }
    if (call.pieces_left == 0) call.deadline.After({}, [this, id] { Complete(id, {}); });
    Enqueue(released_ = id, nullptr);
  }
  for (auto& [key, route] : routes_) Pump(route);
}

Status Client::TakeFailure(Call& call, std::string_view packed) {
  const Buffer aligned = Buffer::Copy(packed);
  auto failed = wire::Unpack<fb::FailedStepT>(aligned.text());
  GW_RETURN_IF_ERROR(failed);
  if (!call.failed_step || call.failed_step->step < failed->step) call.failed_step = *failed;
  return {};
}

void Client::NoteExcuse(uint64_t id, std::string_view waits_for) {
  Call& call = calls_.at(id);
  call.waits_for = waits_for;
  if (call.request.timeout) return;
  const auto first = NodeId::Parse(waits_for.substr(0, waits_for.find(',')));
  blocked_call_ = id;
  endpoint_.world().stats.blocker.Set(first.ok() && first->role == Role::kWorker ? first->rank + 1
                                                                                 : 0);
}

void Client::FinishPiece(Call& call, size_t piece, const Status& result) {
  PieceState& state = call.states[piece];
  state.done = true;
  --call.pieces_left;
  if (call.error.ok()) call.error = result;
  if (!IsWrite(call.request.kind) || state.sent == 0) return;
  call.applied_some = !call.retracting() && (call.applied_some || result.ok());
  Sequences& sequences = sequences_[call.request.pieces[piece].partition];
  sequences.Finish(state.sequence);
  if (result.ok()) sequences.acknowledged = std::max(sequences.acknowledged, state.sequence);
}

void Client::Cancel(uint64_t id, const Status& cause) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  Call& call = found->second;
  const bool begun = call.retracting() || std::ranges::any_of(call.states, &PieceState::sent);
  if (call.request.kind != OpKind::Step && !(call.request.staged() && begun))
    return Complete(id, cause);
  if (std::exchange(call.abandoned, true)) return;
  call.deadline.Cancel();
  if (call.request.staged()) {
    // The caller's memory is its own again from here on.
    const Piece& last = call.request.pieces.back();
    const Buffer copy = Buffer::Copy(call.request.source(0, last.offset + last.bytes).bytes());
    call.request.source = [copy](size_t offset, size_t bytes) { return copy.Slice(offset, bytes); };
  }
  if (const Completed completed = std::exchange(call.completed, {})) {
    completed({cause.code(), StrCat(DescribeCall(call.request), ": ", cause.message()),
               Outcome::kUnknown});
  }
}

void Client::Close(const Status& cause) {
  if (closed_.ok()) closed_ = cause;
  wait_timer_.Cancel();
  for (auto& [key, route] : routes_) StartOver(route, Duration::max());
  for (const uint64_t last = last_id_; !calls_.empty() && calls_.begin()->first <= last;) {
    Complete(calls_.begin()->first, closed_);
  }
}

// With `cause` ok, every piece has its answer.
void Client::Complete(uint64_t id, const Status& cause) {
  auto entry = calls_.extract(id);
  Call& call = entry.mapped();
  call.deadline.Cancel();
  pending_bytes_ -= call.weight;
  if (id == waiting_call_) wait_.reset();
  if (id == blocked_call_) endpoint_.world().stats.blocker.Set(0);
  bool unknown = false;
  for (size_t piece = 0; piece < call.states.size() && call.pieces_left > 0; ++piece) {
    if (call.states[piece].done) continue;
    unknown |= call.states[piece].sent != 0 && IsWrite(call.request.kind);
    FinishPiece(call, piece, cause);
  }

  Status result = call.error.ok() ? cause : call.error;
  // A read has no rows to give in place of this, but a Step need not say it twice.
  if (result.ok() && call.failed_step && !call.abandoned &&
      (call.request.kind != OpKind::Step || call.failed_step->step >= heard_)) {
    const Status failure = CauseOf(*call.failed_step);
    result = {failure.code(), std::string(failure.message()), Outcome::kPartlyApplied};
    Hear(call.failed_step->step + 1);
  } else if (!result.ok()) {
    const Outcome outcome = unknown             ? Outcome::kUnknown
                            : call.applied_some ? Outcome::kPartlyApplied
                                                : Outcome::kNotApplied;
    const char* effect = unknown ? " (it may have been applied)" : " (the rest was applied)";
    result = {result.code(),
              StrCat(DescribeCall(call.request), ": ", result.message(),
                     outcome == Outcome::kNotApplied ? "" : effect),
              outcome};
    if (closed_.ok() && result.code() != Code::kCancelled) {
      endpoint_.world().log.Repeating(LogLevel::kWarning, "call_failed",
                                      {{"request", call.request.trace},
                                       {"code", ToString(result.code())},
                                       {"cause", result.message()}});
    }
  }
  if (Logger& log = endpoint_.world().log; log.Samples(call.request.trace)) {
    log.Debug("table_call", {{"request", call.request.trace},
                             {"op", KindOf(call.request)},
                             {"table", call.request.table_name},
                             {"code", ToString(result.code())},
                             {"us", Microseconds(endpoint_.loop().Now() - call.began)}});
  }
  call.request = {};
  if (released_ < last_id_) Release();
  if (call.completed) call.completed(std::move(result));
}

void Client::LogOldestWait() {
  if (calls_.empty()) return;
  const auto& [id, call] = *calls_.begin();
  // Until a server has had time to give its excuse, it is not known what kind of wait this is.
  if (endpoint_.loop().Now() - call.began < LongWait::kLong) return;
  // A server's excuse is a few seconds old at most, unless the server itself has gone quiet.
  const bool excused = !call.waits_for.empty() &&
                       last_excuse_ > endpoint_.loop().Now() - config_.heartbeat_timeout / 2;
  if (std::exchange(waiting_call_, id) != id || !wait_) {
    wait_.emplace(endpoint_.world().log, excused ? "step" : "table", call.request.table_name,
                  call.began);
  }
  wait_->StillWaitingFor(excused ? call.waits_for : OwedBy(call));
}

}  // namespace gradwire::ps
