#include "sim/worker.h"

#include "partition/worker_states.h"
#include "wire/codec.h"

namespace gradwire::sim {
namespace {

Result<Buffer> NoReply(const Status& status) {
  return status.ok() ? Result<Buffer>(Buffer()) : status;
}

}  // namespace

Floats FloatsOf(const Future& pull) {
  const auto floats = pull.reply().as<float>();
  return {floats.begin(), floats.end()};
}

void SubmitPull(ps::Client& client, const store::Spec& spec, const Keys& keys,
                std::function<void(const Result<Floats>&)> pulled) {
  const ps::Sharding& sharding = *client.sharding();
  const auto out = std::make_shared<Floats>(spec.dense() ? spec.dense_size : keys.size());
  client.Submit(
      spec.dense() ? DenseCall(sharding, spec, ps::ops::Pull{}, {}, *out)
                   : SparseCall(sharding, spec, ps::ops::Pull{},
                                ps::KeyPlan::Make(sharding, {keys}), {}, *out),
      [pulled = std::move(pulled), out, keys, dense = spec.dense()](const Status& status) {
        if (!status.ok()) return pulled(status);
        Floats values(keys.size());
        for (size_t i = 0; i < keys.size(); ++i) values[i] = (*out)[dense ? keys[i] : i];
        pulled(values);
      });
}

WorkerProcess::WorkerProcess(Simulation& simulation, Network& network, const Config& config)
    : MemberProcess(simulation, network, config, StrCat("w", *config.rank)),
      thread_{main_.loop(), main_.world().stats.blocked_threads},
      started_(thread_),
      meetings_(main_.world().stats,
                [this](const cluster::Question& question, auto answered) {
                  return Ask(question, std::move(answered));
                }),
      timer_(main_.loop()) {
  Register({}, [this](const auto& membership) {
    main_.loop().Post([this, membership] { OnMembership(membership); });
  });
}

void WorkerProcess::OnMembership(const std::shared_ptr<const cluster::Membership>& membership) {
  if (membership->end || !membership->view.Failure().ok()) {
    thread_.stopped = true;
    const Status over(Code::kAborted, "the job is over");
    if (worker_) return client().Close(over);
    if (!started_.done()) started_.Settle(over);
  } else if (worker_) {
    client().OnMembership(membership);
  } else if (membership->view.summary.phase == cluster::Phase::Running) {
    worker_.emplace(main_, config_, meetings_, membership);
    if (!membership->self.late) return started_.Settle(Buffer());
    worker_->Rejoin(Settler(started_));
  }
}

ps::Workflow::Ended WorkerProcess::Settler(const Future& future) {
  return [this, future](const Result<Buffer>& result) {
    simulation_.Mark(static_cast<uint64_t>(result.status().code()));
    // The scheduler's answer may bring the job's failure sooner than a heartbeat does.
    const Code code = result.status().code();
    if (ended() || code == Code::kAborted || code == Code::kDataLoss) thread_.stopped = true;
    future.Settle(result);
  };
}

Future WorkerProcess::Open(const store::Spec& spec) {
  Future opened(thread_);
  client().Submit(
      OnTable(spec, JobCall(sharding(), ps::ops::Create{}, Buffer::Copy(spec.ToJson()))),
      [settle = Settler(opened)](const Status& status) { settle(NoReply(status)); });
  return opened;
}

Future WorkerProcess::Pull(const store::Spec& spec, const Keys& keys) {
  Future pulled(thread_);
  SubmitPull(client(), spec, keys, [settle = Settler(pulled)](const Result<Floats>& values) {
    if (!values.ok()) return settle(values.status());
    settle(Buffer::Copy(std::as_bytes(std::span(*values))));
  });
  return pulled;
}

Future WorkerProcess::Write(ps::ops::Kind kind, const store::Spec& spec, const Keys& keys,
                            const Floats& values, const Impatience& impatience) {
  const auto whole = std::make_shared<Floats>(spec.dense_size);
  for (size_t i = 0; i < keys.size() && spec.dense(); ++i) whole->at(keys[i]) = values[i];
  ps::TableCall call =
      spec.dense()
          ? DenseCall(sharding(), spec, kind, Lend(std::as_bytes(std::span(*whole))), {})
          : SparseCall(sharding(), spec, kind, ps::KeyPlan::Make(sharding(), {keys}), values, {});
  call.timeout = impatience.timeout;
  const std::shared_ptr<ps::RowPacker> packer = call.packer;
  Future written(thread_);
  const uint64_t id = client().Submit(
      std::move(call),
      [settle = Settler(written), whole](const Status& status) { settle(NoReply(status)); });
  // Half at a time, so that a call goes out in several requests.
  while (packer != nullptr && !packer->done())
    client().OnPacked(id, packer->Pack(packer->payload().size() / 2));
  if (impatience.cancels)
    main_.loop().Post([this, id] { client().Cancel(id, {Code::kCancelled, "cancelled"}); });
  return written;
}

Future WorkerProcess::Step(const std::string& state) {
  Future stepped(thread_);
  ps::TableCalls calls = ps::Worker::StepCalls(sharding(), Buffer::Copy(state));
  const auto progress = std::make_shared<std::pair<size_t, Status>>(calls.size(), Status());
  for (ps::TableCall& call : calls) {
    client().Submit(std::move(call), [settle = Settler(stepped), progress](const Status& status) {
      auto& [left, error] = *progress;
      if (error.ok()) error = status;
      if (--left == 0) settle(NoReply(error));
    });
  }
  return stepped;
}

Future WorkerProcess::Align() {
  Future aligned(thread_);
  worker_->Align(/*site=*/1, Settler(aligned));
  return aligned;
}

Future WorkerProcess::MergeGroups() {
  Future merged(thread_);
  worker_->MergeGroups(/*site=*/1, Settler(merged));
  return merged;
}

Future WorkerProcess::Save(const std::string& folder, const std::string& state, bool incremental) {
  Future saved(thread_);
  worker_->Save({.folder = folder, .state = Buffer::Copy(state), .incremental = incremental},
                Settler(saved));
  return saved;
}

WorkerProcess::BackgroundSave WorkerProcess::SaveAsync(const std::string& folder,
                                                       const std::string& state, bool incremental) {
  BackgroundSave save{Future(thread_), Future(thread_)};
  const Task fix = [fixed = save.fixed] {
    if (!fixed.done()) fixed.Settle(Buffer());
  };
  save.written.Watch([fix](const Status&) { fix(); });
  worker_->Save(
      {.folder = folder, .state = Buffer::Copy(state), .incremental = incremental, .fixed = fix},
      Settler(save.written));
  return save;
}

Future WorkerProcess::Restore(const std::string& folder) {
  Future restored(thread_);
  worker_->Restore(folder, [settle = Settler(restored)](const Result<Buffer>& state) {
    auto parts = state.ok() ? ps::UnpackState(state->text()) : state.status();
    settle(parts.ok() ? Result<Buffer>(ps::TakeOwnState(*parts)) : parts.status());
  });
  return restored;
}

Future WorkerProcess::Gather(const std::string& name, const std::string& value, bool brief,
                             CallSite site) {
  fb::ArrivalT arrival;
  arrival.name = name;
  arrival.roles = cluster::RoleBit(Role::kWorker);
  arrival.brief = brief;
  arrival.site = site.id();
  arrival.value = wire::ToBytes(value);
  Future met(thread_);
  meetings_.Meet(std::move(arrival), {}, [settle = Settler(met)](const auto& gathered) {
    if (!gathered.ok()) return settle(gathered.status());
    std::string values;
    for (const auto& own : gathered->contributions) values += StrCat(wire::ToText(own->value), " ");
    settle(Buffer::Copy(values));
  });
  return met;
}

Future WorkerProcess::Compute(Duration length) {
  Future computed(thread_, /*block=*/false);
  timer_.After(length, [computed] { computed.Settle(Buffer()); });
  return computed;
}

void WorkerProcess::Finish() {
  client().Drain([this](const Status& drained) {
    finished_ = drained.ok();
    if (finished_) Tell(rpc::Method::Finish);
  });
}

}  // namespace gradwire::sim
