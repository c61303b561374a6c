#include "training/training.h"

#include "base/path.h"
#include "partition/gradient_norm.h"
#include "partition/worker_states.h"

namespace gradwire::internal {
namespace {

// An operation on tables. Nearly always it is one table call, whose record lies inside it.
struct TableOperation : Operation {
  void OnCompleted(const Status& status, bool pushes) {
    if (settled) return;
    if (error.ok()) error = status;
    // Whichever call fails first, the outcome must cover what the other calls' pushes did.
    if (pushes)
      outcome = std::max(outcome, status.ok() ? Outcome::kPartlyApplied : status.outcome());
    if (--parts_left > 0) return;
    if (!error.ok() && outcome > error.outcome()) {
      error = {error.code(), StrCat(error.message(), " (other pushes may have been applied)"),
               outcome};
    }
    if (steps && error.ok()) error = operations->lost_writes().Take(LostWrites::Among::kDropped);
    operations->Settle(std::exchange(self, {}), {});
  }

  std::optional<ps::PendingCall> first_call;
  uint64_t first_id = 0;  // The client's ids of the calls run from this one, `parts` in a row.
  bool steps = false;
  Outcome outcome = Outcome::kNotApplied;  // That of all the pushes so far, should a call fail.
};

}  // namespace

void Training::OnMembership() {
  if (const Status going = job_.CheckNotOver(); !going.ok()) return Close(going);
  if (job_.view().summary.phase != cluster::Phase::Running) return;
  if (worker_) {
    worker_->client().OnMembership(job_.membership());
  } else if (job_.config().role == Role::kWorker && !job_.view().placements.empty()) {
    worker_.emplace(operations_.thread().endpoint, job_.config(), job_.meetings(),
                    job_.membership());
  }
}

void Training::Close(const Status& cause) {
  if (worker_) worker_->client().Close(cause);
}

Status Training::CheckUsable() const {
  GW_RETURN_IF_ERROR(job_.CheckRunning());
  if (job_.config().role != Role::kWorker) {
    return Fail(Code::kFailedPrecondition, "only a worker uses tables, and this is ", job_.id(),
                "; under a launcher, start the program with `gradwire exec`");
  }
  if (!worker_) return {Code::kFailedPrecondition, "the job has no servers, and so no tables"};
  if (ending_) return {Code::kFailedPrecondition, "this worker has finished"};
  return {};
}

Result<std::shared_ptr<const ps::Sharding>> Training::CurrentSharding() {
  return operations_.Run([this]() -> Result<std::shared_ptr<const ps::Sharding>> {
    GW_RETURN_IF_ERROR(CheckUsable());
    return worker_->client().sharding();
  });
}

RequestId Training::Submit(Effect effect, CallOptions options, const MakeCalls& make) {
  std::shared_ptr<const ps::Sharding> sharding;
  size_t request_bytes = 0;
  Status usable;
  const auto crowded = [&] {
    usable = CheckUsable();
    const bool full = usable.ok() && worker_->client().pending_bytes() >= job_.config().queue_bytes;
    return std::string(full ? "the servers" : "");
  };
  // The calls ahead have deadlines of their own, so this wait needs none by default.
  const Time deadline =
      options.timeout ? Later(operations_.context().clock.Now(), *options.timeout) : kNever;
  const Status room = operations_.WithRoom(crowded, deadline, [&] {
    if (!usable.ok()) return;
    sharding = worker_->client().sharding();
    request_bytes = worker_->client().request_bytes();
  });
  auto calls = !room.ok() ? room : !usable.ok() ? usable : make(*sharding);
  // Only a list's first call may have rows that are still to be packed.
  const auto packer = calls.ok() && !calls->empty() ? calls->front().packer : nullptr;
  uint64_t first = 0;
  RequestId id = operations_.Begin<TableOperation>(options, [&](const OperationPtr& operation) {
    operation->writes = effect != Effect::kNone;
    GW_RETURN_IF_ERROR(calls);
    GW_RETURN_IF_ERROR(CheckUsable());
    if (effect == Effect::kWrite || effect == Effect::kOverwrite) {
      const Status earlier = operations_.lost_writes().Take(LostWrites::Among::kDropped);
      if (!earlier.ok()) return Status(earlier.code(), std::string(earlier.message()));
    }
    if (effect == Effect::kWrite) job_.meetings().NoteOtherWrite();
    if (calls->empty() || (effect == Effect::kOverwrite && !job_.meetings().BeginOverwrite())) {
      operations_.Settle(operation, {});
    } else {
      first =
          SubmitToClient(operation, std::move(*calls), options.timeout, effect == Effect::kStep);
    }
    return Status();
  });
  while (first != 0 && packer != nullptr && !packer->done()) {
    const size_t packed = packer->Pack(request_bytes);
    operations_.Run([&] { worker_->client().OnPacked(first, packed); });
  }
  return id;
}

uint64_t Training::SubmitToClient(const OperationPtr& operation, ps::TableCalls calls,
                                  std::optional<Duration> timeout, bool steps) {
  ps::Client& client = worker_->client();
  auto& own = static_cast<TableOperation&>(*operation);
  own.parts = own.parts_left = calls.size();
  own.steps = steps;
  own.self = operation;
  for (ps::TableCall& call : calls) {
    const auto completed = [&own, pushes = ps::Is<ps::ops::Push>(call.kind)](const Status& status) {
      own.OnCompleted(status, pushes);
    };
    call.timeout = timeout;
    call.trace = own.number;
    if (own.first_call) {
      client.Submit(std::move(call), completed);
    } else {
      own.first_call.emplace(operations_.thread().loop, std::move(call), completed);
      own.first_id = client.Submit({operation, &*own.first_call});
    }
  }
  own.cancel = [&client, &own](const Status& cause) {
    for (uint64_t id = own.first_id + own.parts; id-- > own.first_id;) client.Cancel(id, cause);
  };
  return own.first_id;
}

Status Training::Run(Effect effect, const MakeCall& make) {
  const auto make_list = [&](const ps::Sharding& sharding) { return ListOf(make(sharding)); };
  return operations_.Block([&] { return Submit(effect, {}, make_list); }).status();
}

Result<std::map<uint32_t, Buffer>> Training::Collect(Effect effect, const MakeCall& make) {
  // The replies are shared, since a write to a synchronous table goes on even if it is cancelled.
  const auto replies = std::make_shared<std::map<uint32_t, Buffer>>();
  GW_RETURN_IF_ERROR(Run(effect, [&](const ps::Sharding& sharding) {
    ps::TableCall call = make(sharding);
    call.sink = [replies, pieces = call.pieces](size_t piece, const Buffer& reply) {
      (*replies)[pieces[piece].partition] = Buffer::Copy(reply.bytes());
      return Status();
    };
    return call;
  }));
  return std::move(*replies);
}

RequestId Training::StepAsync(const Buffer& state, CallOptions options) {
  return Submit(Effect::kStep, std::move(options),
                [&](const ps::Sharding& sharding) -> Result<ps::TableCalls> {
                  GW_RETURN_IF_ERROR(CheckValue("a worker's state", state));
                  return ps::Worker::StepCalls(sharding, state);
                });
}

Status Training::SetStateParts(const StateParts& parts, StateFrom from) {
  GW_RETURN_IF_ERROR(ps::CheckParts(parts));
  // An earlier write that was lost must not keep the state from going with its step.
  return Run(Effect::kNone,
             [&](const auto& sharding) { return ps::Worker::StateCall(sharding, parts, from); });
}

Result<double> Training::GradientNorm(double order, double extra) {
  const ps::NormRequest request{order, extra};
  const auto measure = [&](const ps::Sharding& sharding) {
    ps::TableCall call = PartitionsCall(sharding, ps::ops::Measure{sharding.first()},
                                        Buffer::Copy(std::as_bytes(std::span(&request, 1))));
    call.synchronous = true;
    return call;
  };
  GW_ASSIGN(const auto replies, Collect(Effect::kWrite, measure));
  ps::NormSum sum(order);
  for (const auto& [partition, reply] : replies) {
    GW_ASSIGN(const auto share, NumbersIn<double>(reply, 1));
    sum.AddShare(share.front());
  }
  return sum.norm();
}

Result<Buffer> Training::RunWorkflow(
    const std::function<cluster::Canceller(ps::Workflow::Ended)>& start) {
  return OnlyReply(operations_.BeginAndWait([&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(CheckUsable());
    operation->cancel = start(Settler(operation));
    return Status();
  }));
}

Status Training::Meet(Meeting meeting, CallSite site) {
  return RunWorkflow([&](const auto& ended) { return (*worker_.*meeting)(site.id(), ended); })
      .status();
}

// Even a bad argument goes to the meeting, where it fails the save for the other workers too.
ps::Worker::SaveOptions Training::SaveOptionsFor(const std::string& folder, const Buffer& state,
                                                 SaveMode mode) {
  // The servers may have another working folder, and another home.
  const Result<std::string> path = ResolveFolder(folder);
  const Status usable = path.ok() ? CheckValue("a worker's state", state) : path.status();
  return {.folder = path.ok() ? *path : "",
          .state = usable.ok() ? Buffer::Copy(state.bytes()) : Buffer(),
          .incremental = mode == SaveMode::kIncremental,
          .check = [this, usable] {
            return usable.ok() ? operations_.lost_writes().Take(LostWrites::Among::kAll) : usable;
          }};
}

Result<Buffer> Training::Save(const std::string& folder, const Buffer& state, SaveMode mode) {
  const ps::Worker::SaveOptions options = SaveOptionsFor(folder, state, mode);
  return RunWorkflow([&](const auto& ended) { return worker_->Save(options, ended); });
}

RequestId Training::SaveAsync(const std::string& folder, const Buffer& state, CallOptions options,
                              SaveMode mode) {
  const Status may_block = operations_.CheckMayBlock();
  const auto fixed = std::make_shared<bool>(false);  // Only the main loop's owner touches the flag.
  ps::Worker::SaveOptions save = SaveOptionsFor(folder, state, mode);
  save.fixed = [fixed] { *fixed = true; };
  save.timeout = options.timeout;
  bool begun = false;
  RequestId id = operations_.Begin(options, [&](const OperationPtr& operation) {
    operation->writes = true;
    GW_RETURN_IF_ERROR(may_block);
    GW_RETURN_IF_ERROR(CheckUsable());
    begun = true;
    ++pending_saves_;
    operation->cancel = worker_->Save(
        save, [this, fixed, settle = Settler(operation)](const Result<Buffer>& saved) {
          *fixed = true;
          --pending_saves_;
          settle(saved);
        });
    return Status();
  });
  if (begun && !operations_.Await([fixed] { return *fixed; }).ok()) operations_.Cancel(id);
  return id;
}

Result<Restored> Training::Restore(const std::string& folder) {
  GW_ASSIGN(const std::string path, ResolveFolder(folder));
  uint64_t step = 0;
  const auto restore = [&](const ps::Workflow::Ended& ended) {
    return worker_->Restore(path, [this, &step, ended](Result<Buffer> restored) {
      step = worker_->client().step();
      ended(std::move(restored));
    });
  };
  GW_ASSIGN(const Buffer state, RunWorkflow(restore));
  GW_ASSIGN(auto parts, ps::UnpackState(state.text()));
  Buffer own = ps::TakeOwnState(parts);
  return Restored{step, std::move(own), std::move(parts)};
}

Result<WarmStarted> Training::WarmStart(const std::string& folder,
                                        const std::optional<TableSources>& tables) {
  GW_ASSIGN(const std::string path, ResolveFolder(folder));
  const auto warm = std::make_shared<ps::Restore::Warm>(ps::Restore::Warm{tables});
  GW_ASSIGN(const Buffer state,
            RunWorkflow([&](const auto& ended) { return worker_->WarmStart(path, warm, ended); }));
  WarmStarted started = warm->result;
  GW_ASSIGN(started.parts, ps::UnpackState(state.text()));
  started.parts.erase(ps::kOwnState);
  return started;
}

Status Training::Rejoin() {
  const auto rejoin = [this](const OperationPtr& operation) {
    operation->cancel = worker_->Rejoin(Settler(operation));
    return Status();
  };
  return operations_.BeginAndWait(rejoin).status();
}

Status Training::End(Time deadline) {
  operations_.Run([this] {
    if (std::exchange(ending_, true) || !worker_) return;
    worker_->EndOpenStep([this](const Status& ended) { operations_.lost_writes().Note(ended); });
  });
  GW_RETURN_IF_ERROR(
      operations_.Await([this] { return !worker_ || worker_->client().idle(); }, deadline)
          .WithContext("table calls are still pending"));
  return operations_.Await([this] { return pending_saves_ == 0; }, deadline)
      .WithContext("a save is still pending");
}

}  // namespace gradwire::internal
