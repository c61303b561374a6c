#include "ps/client.h"

#include <algorithm>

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
               std::shared_ptr<const cluster::Outlook> outlook)
    : endpoint_(endpoint),
      config_(config),
      writer_(writer),
      generation_(generation),
      sequences_(outlook->view.placements.size()),
      route_of_(sequences_.size()),
      wait_timer_(endpoint.loop()) {
  OnOutlook(std::move(outlook));
  wait_timer_.Every(std::chrono::seconds(1), [this] { LogOldestWait(); });
}

std::string Client::OwedBy(const Call& call) const {
  const auto piece =
      std::ranges::find_if(call.states, [](const PieceState& state) { return !state.done; });
  if (piece == call.states.end()) return "an earlier call";
  const uint32_t partition = call.request.pieces[piece - call.states.begin()].partition;
  return NodeId{Role::kServer, outlook_->view.placements[partition].copies[0].server()}.ToString();
}

uint64_t Client::Submit(TableCall request, Completed completed) {
  const uint64_t id = ++last_id_;
  Call& call = calls_.try_emplace(calls_.end(), id, endpoint_.loop())->second;
  call.request = std::move(request);
  call.completed = std::move(completed);
  const std::vector<Piece>& pieces = call.request.pieces;
  call.step = step_;
  call.pieces_left = pieces.size();
  call.states.resize(pieces.size());
  call.weight = sizeof(Call) + pieces.size() * 2 * sizeof(Piece);
  for (const Piece& piece : pieces) call.weight += piece.bytes;
  pending_bytes_ += call.weight;
  if (call.request.staged) CountStaged(call.request);
  if (call.request.kind == OpKind::Step) {
    SetStep(step_ + 1);
    if (Logger& log = endpoint_.world().log; log.Samples(step_))
      log.Debug("step", {{"step", step_}});
  }

  if (!closed_.ok() || pieces.empty()) {
    call.deadline.After({}, [this, id] { Complete(id, closed_); });
  } else {
    ArmDeadline(id, call.began);
  }
  Release();
  return id;
}

// Servers keep these until the Step, so a loop that forgets it ends by exhausting their memory. The
// bar rises each time, since a program may mean to push that often.
void Client::CountStaged(const TableCall& request) {
  if (++staged_[request.table] < overdue_at_) return;
  endpoint_.world().log.Warn(
      "step_overdue",
      {{"table", request.table_name},
       {"calls", overdue_at_},
       {"cause", "the servers keep a synchronous table's pushes until this worker calls Step"}});
  overdue_at_ *= 2;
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
    if (next->second.request.kind == OpKind::Step && next != calls_.begin()) break;
    Enqueue(released_ = next->first, nullptr);
  }
  for (auto& [key, route] : routes_) Pump(route);
}

void Client::FinishPiece(Call& call, size_t piece, const Status& result) {
  PieceState& state = call.states[piece];
  state.done = true;
  --call.pieces_left;
  if (call.error.ok()) call.error = result;
  if (!IsWrite(call.request.kind) || state.sent == 0) return;
  call.applied_some |= result.ok();
  Sequences& sequences = sequences_[call.request.pieces[piece].partition];
  sequences.Finish(state.sequence);
  if (result.ok()) sequences.acknowledged = std::max(sequences.acknowledged, state.sequence);
}

void Client::Cancel(uint64_t id, const Status& cause) {
  const auto found = calls_.find(id);
  if (found == calls_.end()) return;
  Call& call = found->second;
  if (call.request.kind != OpKind::Step) return Complete(id, cause);
  call.deadline.Cancel();
  if (const Completed completed = std::exchange(call.completed, {})) {
    completed({cause.code(), StrCat("step: ", cause.message()), Outcome::kUnknown});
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
  bool unknown = false;
  for (size_t piece = 0; piece < call.states.size() && call.pieces_left > 0; ++piece) {
    if (call.states[piece].done) continue;
    unknown |= call.states[piece].sent != 0 && IsWrite(call.request.kind);
    FinishPiece(call, piece, cause);
  }

  Status result = call.error.ok() ? cause : call.error;
  if (!result.ok()) {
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

void JoinQuorum(Client& client, int rank, Client::Completed completed) {
  struct Highest {
    uint64_t step = 0;
    uint64_t sealed = 0;
  };
  const auto highest = std::make_shared<Highest>();
  TableCall join = PartitionsCall(*client.sharding(), OpKind::Join);
  join.sink = [highest, rank](size_t /*piece*/, const Buffer& reply) {
    const auto clocks = wire::Unpack<fb::ClocksT>(reply.text());
    GW_RETURN_IF_ERROR(clocks);
    for (const fb::RankClock& clock : clocks->ranks) {
      if (clock.rank() != rank) continue;
      *highest = {std::max(highest->step, clock.step()), std::max(highest->sealed, clock.sealed())};
    }
    return Status();
  };
  client.Submit(std::move(join), [&client, highest,
                                  completed = std::move(completed)](const Status& joined) {
    if (!joined.ok()) return completed(joined);
    client.SetStep(highest->step);
    client.Submit(PartitionsCall(*client.sharding(), OpKind::Resume, highest->sealed), completed);
  });
}

}  // namespace gradwire::ps
