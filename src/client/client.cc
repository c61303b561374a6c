#include "client/client.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

#include "base/limits.h"
#include "partition/clocks.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

std::string KindOf(const TableCall& call) {
  const std::string_view name = ops::NameOf(call.kind);
  return StrCat(AsciiLower(name.substr(0, 1)), name.substr(1));
}

std::string DescribeCall(const TableCall& call) {
  return call.table_name.empty()
             ? KindOf(call)
             : StrCat(KindOf(call), " on table ", Quote(std::string_view(call.table_name)));
}

Duration TimeLimitOf(const PendingCall& call, const Config& config) {
  return std::max(call.request.timeout.value_or(config.table_timeout), Duration::zero());
}

Status TakeFailedStep(PendingCall& call, std::string_view packed) {
  const Buffer aligned = Buffer::Copy(packed);
  GW_ASSIGN(const auto failed, wire::Unpack<fb::FailedStepT>(aligned.text()));
  if (!call.failed_step || call.failed_step->step < failed.step) call.failed_step = failed;
  return {};
}

}  // namespace

Client::Client(rpc::Endpoint& endpoint, const Config& config, int writer, uint32_t generation,
               std::shared_ptr<const cluster::Membership> membership)
    : endpoint_(endpoint),
      config_(config),
      writer_(writer),
      requests_(writer, generation, membership->view.placements.size()),
      lane_of_(membership->view.placements.size()) {
  OnMembership(std::move(membership));
  wait_timer_.Every(std::chrono::seconds(1), [this] { LogOldestWait(); });
}

void Client::OnMembership(std::shared_ptr<const cluster::Membership> membership) {
  endpoint_.loop().AssertOwner();
  membership_ = std::move(membership);
  const cluster::View& view = membership_->view;
  if (!closed_.ok() || view.placements.size() != lane_of_.size()) return;

  std::set<const LaneQueue*> changed;
  for (size_t partition = 0; partition < lane_of_.size(); ++partition) {
    const rpc::Peer peer = view.LaneOf(view.placements[partition].copies[0]);
    LaneQueue::Owner& owner = *this;
    const auto entry = lanes_.try_emplace({peer.incarnation, peer.address.port}, endpoint_, peer,
                                          config_.heartbeat_timeout, owner);
    LaneQueue* lane = &entry.first->second;
    if (lane != lane_of_[partition])
      changed.insert({lane, std::exchange(lane_of_[partition], lane)});
  }
  const bool sole = view.layout.server_groups == 1 &&
                    std::ranges::count(lane_of_, lane_of_[0]) == std::ssize(lane_of_) &&
                    std::ranges::all_of(view.placements, [](const fb::PlacementT& placement) {
                      return placement.copies.size() == 1;
                    });
  sole_lane_ = sole ? lane_of_[0] : nullptr;
  if (changed.empty() && sharding_ != nullptr) return;

  Sharding sharding{static_cast<uint32_t>(view.placements.size() / view.layout.server_groups),
                    static_cast<uint32_t>(view.layout.server_groups)};
  if (writer_ >= 0) sharding.group = cluster::ServerGroupOfWorker(view.layout, writer_);
  sharding.order.resize(sharding.partitions);
  std::iota(sharding.order.begin(), sharding.order.end(), 0);
  std::ranges::stable_sort(sharding.order, {}, [&](uint32_t partition) {
    const fb::Copy& primary = view.placements[sharding.first() + partition].copies[0];
    return std::pair(primary.server(), primary.lane());
  });
  sharding_ = std::make_shared<const Sharding>(std::move(sharding));

  for (auto next = lanes_.begin(); next != lanes_.end();) {
    LaneQueue& lane = next++->second;
    if (std::ranges::count(lane_of_, &lane) == 0) {
      const rpc::Peer peer = lane.peer();
      lanes_.erase(std::prev(next));
      endpoint_.Disconnect(peer, {Code::kUnavailable, "it has no partitions any more"});
    } else if (changed.contains(&lane)) {
      lane.Reset({});
    }
  }
}

uint64_t Client::Submit(TableCall request, Completed completed) {
  return Submit(
      MakePooled<PendingCall>(endpoint_.loop(), std::move(request), std::move(completed)));
}

uint64_t Client::Submit(std::shared_ptr<PendingCall> call) {
  const bool concludes = ops::Is<ops::Step, ops::Idle, ops::Measure>(call->request.kind);
  return Add(std::move(call), concludes ? After::kAll : After::kNone);
}

void Client::OnPacked(uint64_t id, size_t bytes) {
  endpoint_.loop().AssertOwner();
  const auto found = calls_.find(id);
  if (found == calls_.end() || !closed_.ok()) return;
  PendingCall& call = *found->second;
  const size_t before =
      std::exchange(call.packed_bytes, bytes < call.request.payload.size() ? bytes : SIZE_MAX);
  if (id <= released_) Enqueue(id, nullptr, before);
  Release();
}

uint64_t Client::AddFlush(Completed drained, After after) {
  return Add(MakePooled<PendingCall>(endpoint_.loop(), TableCall{.kind = ops::Flush{}},
                                     std::move(drained)),
             after);
}

uint64_t Client::Drain(Completed drained) {
  return AddFlush(std::move(drained), After::kAllButWaitingReads);
}

uint64_t Client::Pause(Completed drained) {
  return paused_after_ = AddFlush(std::move(drained), After::kAll);
}

void Client::Unpause(std::optional<uint64_t> step) {
  endpoint_.loop().AssertOwner();
  const auto held = calls_.upper_bound(std::exchange(paused_after_, UINT64_MAX));
  if (step) {
    SetStep(*step);
    heard_ = 0;
    for (auto& [id, call] : std::ranges::subrange(held, calls_.end())) {
      call->step = step_;
      if (ops::Is<ops::Step>(call->request.kind)) SetStep(step_ + 1);
      if (call->request.staged()) ++staged_[call->request.table].calls;
    }
  }
  Release();
}

void Client::Hear(uint64_t steps) {
  endpoint_.loop().AssertOwner();
  if (steps <= heard_ || !closed_.ok()) return;
  heard_ = steps;
  Submit(PartitionsCall(*sharding_, ops::Hear{steps}), {});
}

uint64_t Client::Add(std::shared_ptr<PendingCall> record, After after) {
  endpoint_.loop().AssertOwner();
  const uint64_t id = ++last_id_;
  PendingCall& call = *calls_.emplace_hint(calls_.end(), id, std::move(record))->second;
  if (std::exchange(call.request.packer, nullptr) != nullptr) call.packed_bytes = 0;
  call.after = after;
  call.step = step_;
  PooledVector<Piece>& pieces = call.request.pieces;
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
  call.weight = sizeof(PendingCall) + pieces.size() * 2 * sizeof(Piece) + bytes;
  pending_bytes_ += call.weight;
  if (ops::Is<ops::Step>(call.request.kind)) {
    Counter& turns = endpoint_.world().stats.turns;
    turns.Add();
    call.request.kind = ops::Step{turns.value()};
    SetStep(step_ + 1);
    if (Logger& log = endpoint_.world().log; log.Samples(step_))
      log.Debug("step", {{"step", step_}});
  }

  if (!closed_.ok()) {
    call.deadline.After({}, [this, id] { Complete(id, closed_); });
  } else {
    ArmDeadline(id, call);
  }
  if (call.request.later_in_batch == 0) Release();
  return id;
}

// Servers keep staged writes until the Step, so a loop without one would exhaust their memory. The
// threshold for the warning doubles each time, since a program may mean to push that often.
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
  endpoint_.loop().AssertOwner();
  step_ = step;
  staged_.clear();
  endpoint_.world().stats.step.Set(step);
}

void Client::ArmDeadline(uint64_t id, PendingCall& call) {
  call.deadline.At(Later(call.patient_since, TimeLimitOf(call, config_)),
                   [this, id] { OnDeadline(id); });
}

void Client::OnDeadline(uint64_t id) {
  PendingCall& call = *calls_.at(id);
  if (!call.request.timeout && (last_waiting_reply_ > call.patient_since || id > paused_after_)) {
    call.patient_since =
        last_waiting_reply_ > call.patient_since ? last_waiting_reply_ : endpoint_.loop().Now();
    return ArmDeadline(id, call);
  }
  // A call that is queued behind others waits for what they wait for.
  const PendingCall& oldest = id <= released_ ? call : *calls_.begin()->second;
  Cancel(id,
         Fail(Code::kDeadlineExceeded, "gave up after ", FormatDuration(TimeLimitOf(call, config_)),
              " of waiting for ", oldest.waits_for.empty() ? OwedBy(oldest) : oldest.waits_for));
}

void Client::Release() {
  if (!closed_.ok()) return;
  for (auto next = calls_.upper_bound(released_); next != calls_.end(); ++next) {
    const uint64_t id = next->first;
    PendingCall& call = *next->second;
    const auto passed = [after = call.after](const auto& earlier) {
      return after == After::kAllButWaitingReads && !IsWrite(earlier.second->request.kind) &&
             !earlier.second->waits_for.empty();
    };
    if (id > paused_after_ || call.ahead == Ahead::kUnderWay) break;
    if (call.after != After::kNone && !std::all_of(calls_.begin(), next, passed)) {
      if (call.ahead == Ahead::kUntried && MayStepAhead(next)) {
        call.ahead = Ahead::kUnderWay;
        sole_lane_->Add({id, 0, call.states.size(), /*ahead=*/true}, call.request.pieces[0]);
      }
      break;
    }
    if (call.pieces_left == 0) call.deadline.After({}, [this, id] { Complete(id, {}); });
    Enqueue(released_ = id, nullptr);
  }
  for (auto& [key, lane] : lanes_) lane.Pump();
}

// A step that is sealed anywhere must be whole everywhere. Only a lane that has every partition,
// and the only copy of each, can see for itself that it is.
bool Client::MayStepAhead(PendingCalls::const_iterator step) const {
  const auto plain = [](const auto& earlier) {
    const PendingCall& call = *earlier.second;
    return call.request.prompt() && !ops::Is<ops::Step, ops::PushPull>(call.request.kind) &&
           call.error.ok() && call.packed_bytes == SIZE_MAX;
  };
  return ops::Is<ops::Step>(step->second->request.kind) && sole_lane_ != nullptr &&
         !sole_lane_->paused() && std::all_of(calls_.begin(), step, plain);
}

void Client::Enqueue(uint64_t id, const LaneQueue* only, size_t from_bytes) {
  const PendingCall& call = *calls_.at(id);
  if (call.packed_bytes == 0) return;
  for (size_t index = 0; index < call.states.size(); ++index) {
    const Piece& piece = call.request.pieces[index];
    LaneQueue* lane = lane_of_[piece.partition];
    if (piece.offset >= from_bytes && call.packed(piece) && call.states[index].sent == 0 &&
        !call.states[index].done && (only == nullptr || lane == only)) {
      lane->Add({id, index, index + 1}, piece);
    }
  }
}

// The pieces that have been sent go first, in their old order, since a partition takes no other.
void Client::Refill(LaneQueue& lane) {
  std::vector<std::tuple<uint64_t, uint64_t, size_t>> numbered;
  const auto held = calls_.upper_bound(released_);
  const auto released = std::ranges::subrange(calls_.begin(), held);
  for (const auto& [id, call] : released) {
    for (size_t piece = 0; piece < call->states.size(); ++piece) {
      const auto& state = call->states[piece];
      if (state.sent != 0 && !state.done &&
          lane_of_[call->request.pieces[piece].partition] == &lane) {
        numbered.emplace_back(state.sent, id, piece);
      }
    }
  }
  std::ranges::sort(numbered);
  for (const auto& [sent, id, piece] : numbered)
    lane.Add({id, piece, piece + 1}, calls_.at(id)->request.pieces[piece]);
  for (const auto& [id, call] : released) Enqueue(id, &lane);
  // A StepAhead is sent only once. A Step that repeats one that was taken changes nothing.
  if (held == calls_.end() || held->second->ahead != Ahead::kUnderWay) return;
  held->second->ahead = Ahead::kFailed;
  Release();
}

const PendingCall* Client::CallOf(const Run& run) {
  const auto found = calls_.find(run.call);
  if (found == calls_.end()) return nullptr;
  // A write before the Step may have failed since, and may have to be taken back first.
  if (run.ahead && std::any_of(calls_.begin(), found,
                               [](const auto& earlier) { return !earlier.second->error.ok(); })) {
    found->second->ahead = Ahead::kFailed;
  }
  return run.ahead && found->second->ahead != Ahead::kUnderWay ? nullptr : found->second.get();
}

rpc::Message Client::BuildRequest(std::span<const Run> runs) {
  for (const Run& run : runs) requests_.Add(run, *calls_.at(run.call));
  return requests_.Finish();
}

void Client::OnReply(LaneQueue& lane, std::span<const Run> runs,
                     const Result<rpc::Message>& reply) {
  size_t parts = 0;
  for (const Run& run : runs) parts += run.end - run.begin;
  const auto results = reply.ok() ? UnpackReply(*reply, parts) : reply.status();
  bool failed = !results.ok();
  bool waiting = false;
  size_t first = 0;
  for (const Run& run : results.ok() ? runs : std::span<const Run>()) {
    const auto own = std::span(*results).subspan(first, run.end - run.begin);
    first += own.size();
    const auto found = calls_.find(run.call);
    if (found == calls_.end()) continue;
    if (run.ahead) OnStepAhead(run.call, *found->second, own, lane);
    for (size_t i = 0; i < own.size() && !run.ahead; ++i) {
      const Code again = TakeResult(run.call, *found->second, run.begin + i, own[i], lane);
      waiting |= again == kWaiting;
      failed |= again == kRetry;
    }
  }

  if (waiting) {
    last_waiting_reply_ = endpoint_.loop().Now();
    lane.Retry({}, /*only_waiting=*/!failed);
  } else if (failed) {
    endpoint_.world().stats.retries.Add();
    lane.Retry(reply.status(), /*only_waiting=*/false);
  } else {
    lane.Proceed();
  }
  for (const Run& run : runs) Conclude(run.call);
  // A drain need not wait for a read that waits, and a Step may have failed to go ahead.
  if (released_ < last_id_) Release();
}

Code Client::TakeResult(uint64_t id, PendingCall& call, size_t piece, const Result<Buffer>& result,
                        const LaneQueue& lane) {
  const Code code = result.status().code();
  TableCall& request = call.request;
  if (code == kWaiting) NoteWaiting(id, result.status().message());
  if (code == kWaiting || code == kRetry) return code;
  if (code == kFailedStep) {
    FinishPiece(call, piece, TakeFailedStep(call, result.status().message()));
  } else if (!result.ok()) {
    FinishPiece(call, piece, result.status().WithContext(lane.peer().name));
  } else if (!request.output.floats.empty()) {
    FinishPiece(call, piece, request.output.Take(request.pieces[piece], *result));
  } else {
    FinishPiece(call, piece, request.sink ? request.sink(piece, *result) : Status());
  }
  return Code::kOk;
}

void Client::OnStepAhead(uint64_t id, PendingCall& call, std::span<const Result<Buffer>> results,
                         const LaneQueue& lane) {
  const auto taken = [](const Result<Buffer>& result) {
    return result.ok() || result.status().code() == kFailedStep;
  };
  if (call.ahead != Ahead::kUnderWay) return;
  if (!std::ranges::all_of(results, taken)) {
    call.ahead = Ahead::kFailed;
    return;
  }
  released_ = id;
  for (size_t piece = 0; piece < results.size(); ++piece)
    TakeResult(id, call, piece, results[piece], lane);
}

void Client::Conclude(uint64_t id) {
  const auto found = calls_.find(id);
  if (found == calls_.end() || found->second->pieces_left > 0) return;
  const PendingCall& call = *found->second;
  const bool torn =
      call.request.staged() && call.applied_some && call.error.code() == Code::kResourceExhausted;
  torn && !call.retracting() ? Retract(id) : Complete(id, {});
}

void Client::NoteWaiting(uint64_t id, std::string_view waits_for) {
  PendingCall& call = *calls_.at(id);
  call.waits_for = waits_for;
  if (call.request.timeout) return;
  const auto first = NodeId::Parse(waits_for.substr(0, waits_for.find(',')));
  blocked_call_ = id;
  endpoint_.world().stats.blocker.Set(first.ok() && first->role == Role::kWorker ? first->rank + 1
                                                                                 : 0);
}

void Client::FinishPiece(PendingCall& call, size_t piece, const Status& result) {
  auto& state = call.states[piece];
  state.done = true;
  --call.pieces_left;
  if (call.error.ok()) call.error = result;
  if (!IsWrite(call.request.kind) || state.sent == 0) return;
  call.applied_some = !call.retracting() && (call.applied_some || result.ok());
  requests_.OnWriteEnded(call.request.pieces[piece].partition, state.sequence, result.ok());
}

// Takes back a staged write that only some partitions had room for, since a step holds all of a
// write or none. The call stays pending, so the Step waits for the retraction too.
void Client::Retract(uint64_t id) {
  PendingCall& call = *calls_.at(id);
  for (auto& state : call.states) call.retracted.push_back(std::exchange(state, {}).sequence);
  call.pieces_left = call.states.size();
  call.request.sink = nullptr;
  call.request.output = {};
  Enqueue(id, nullptr);
  for (auto& [key, lane] : lanes_) lane.Pump();
}

void Client::Cancel(uint64_t id, const Status& cause) {
  endpoint_.loop().AssertOwner();
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  const std::shared_ptr<PendingCall> record = found->second;
  const bool begun =
      record->retracting() || std::ranges::any_of(record->states, &PendingCall::PieceState::sent);
  if (!ops::Is<ops::Step>(record->request.kind) && !(record->request.staged() && begun))
    return Complete(id, cause);
  if (std::exchange(record->abandoned, true)) return;
  record->deadline.Cancel();
  // The caller may free its memory and its record once it is told, so the call goes on with copies.
  found->second = MakePooled<PendingCall>(std::move(*record));
  PendingCall& call = *found->second;
  Buffer& payload = call.request.payload;
  if (call.packed_bytes == SIZE_MAX) payload = Buffer::Copy(payload.bytes());
  call.request.lender = {};
  for (auto& [key, lane] : lanes_) lane.Reclaim(id);
  if (const Completed completed = std::exchange(call.completed, {})) {
    completed({cause.code(), StrCat(DescribeCall(call.request), ": ", cause.message()),
               Outcome::kUnknown});
  }
}

void Client::Close(const Status& cause) {
  endpoint_.loop().AssertOwner();
  if (closed_.ok()) closed_ = cause;
  wait_timer_.Cancel();
  for (auto& [key, lane] : lanes_) lane.Reset(Duration::max());
  for (const uint64_t last = last_id_; !calls_.empty() && calls_.begin()->first <= last;) {
    Complete(calls_.begin()->first, closed_);
  }
}

void Client::Complete(uint64_t id, const Status& cause) {
  const std::shared_ptr<PendingCall> record = std::move(calls_.extract(id).mapped());
  PendingCall& call = *record;
  if (call.pieces_left > 0) {
    for (auto& [key, lane] : lanes_) lane.Reclaim(id);
  }
  call.deadline.Cancel();
  pending_bytes_ -= call.weight;
  if (id == waiting_call_) wait_.reset();
  if (id == blocked_call_) endpoint_.world().stats.blocker.Set(0);
  bool unknown = call.pieces_left > 0 && call.ahead != Ahead::kUntried;
  for (size_t piece = 0; piece < call.states.size() && call.pieces_left > 0; ++piece) {
    if (call.states[piece].done) continue;
    unknown |= call.states[piece].sent != 0 && IsWrite(call.request.kind);
    FinishPiece(call, piece, cause);
  }

  Status result = call.error.ok() ? cause : call.error;
  // A read that met a failed step has no rows, so it fails. A Step reports each failure only once.
  if (result.ok() && call.failed_step && !call.abandoned &&
      (!ops::Is<ops::Step>(call.request.kind) || call.failed_step->step >= heard_)) {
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
  call.states = PooledVector<PendingCall::PieceState>();
  if (released_ < last_id_) Release();
  if (const Completed completed = std::exchange(call.completed, {})) completed(std::move(result));
}

std::string Client::OwedBy(const PendingCall& call) const {
  const auto piece = std::ranges::find(call.states, false, &PendingCall::PieceState::done);
  if (piece == call.states.end()) return "an earlier call";
  const uint32_t partition = call.request.pieces[piece - call.states.begin()].partition;
  return NodeId{Role::kServer, membership_->view.placements[partition].copies[0].server()}
      .ToString();
}

void Client::LogOldestWait() {
  if (calls_.empty()) return;
  const uint64_t id = calls_.begin()->first;
  const PendingCall& call = *calls_.begin()->second;
  // The kind of wait is unknown until a server has had time to say what the call waits for.
  if (endpoint_.loop().Now() - call.began < LongWait::kLong) return;
  // A server repeats that answer every few seconds, unless the server itself has gone quiet.
  const bool explained =
      !call.waits_for.empty() &&
      last_waiting_reply_ > endpoint_.loop().Now() - config_.heartbeat_timeout / 2;
  if (std::exchange(waiting_call_, id) != id || !wait_) {
    wait_.emplace(endpoint_.world().log, explained ? "step" : "table",
                  std::string(call.request.table_name), call.began);
  }
  wait_->StillWaitingFor(explained ? call.waits_for : OwedBy(call));
}

}  // namespace gradwire::ps
