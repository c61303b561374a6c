// A worker's steps, and what all workers do together, from a user's thread.
#include "base/path.h"
#include "gradwire/node.h"
#include "node/services.h"
#include "node/table_calls.h"
#include "partition/gradient_norm.h"
#include "partition/worker_states.h"

namespace gradwire {
namespace {

using internal::LostWrites;
using internal::OperationPtr;
using internal::Runtime;

// Blocks. `start(worker, ended)` begins a workflow.
template <typename Start>
Result<Buffer> RunWorkflow(Runtime& runtime, const Start& start) {
  CallOptions options;
  const auto begin = [&](const OperationPtr& operation) {
    GW_RETURN_IF_ERROR(runtime.FindTables());
    operation->cancel = start(runtime.worker(), internal::Settler(operation));
    return Status();
  };
  return internal::OnlyReply(
      runtime.operations->Block([&] { return runtime.operations->Begin(options, begin); }));
}

// Even a bad argument goes to the meeting, where it fails the save for the others too.
ps::Worker::SaveOptions SaveOptionsFor(Runtime& runtime, const std::string& folder,
                                       const Buffer& state) {
  // The servers may have another working folder, and another home.
  const Result<std::string> path = ResolveFolder(folder);
  const Status usable = path.ok() ? internal::CheckValue("a worker's state", state) : path.status();
  return {.folder = path.ok() ? *path : "",
          .state = usable.ok() ? Buffer::Copy(state.bytes()) : Buffer(),
          .check = [&runtime, usable] {
            return usable.ok() ? runtime.operations->lost_writes().Take(LostWrites::Among::kAll)
                               : usable;
          }};
}

}  // namespace

Status Node::Step(const Buffer& state) {
  return runtime_->operations->Block([&] { return StepAsync(state); }).status();
}

RequestId Node::StepAsync(const Buffer& state, CallOptions options) {
  return SubmitCalls(*runtime_, internal::Effect::kStep, std::move(options),
                     [&](const ps::Sharding& sharding) -> Result<std::vector<ps::TableCall>> {
                       GW_RETURN_IF_ERROR(internal::CheckValue("a worker's state", state));
                       return ps::Worker::StepCalls(sharding, state);
                     });
}

uint64_t Node::steps() const { return runtime_->context.stats.step.value(); }

Status Node::SetStateParts(const StateParts& parts, StateFrom from) {
  GW_RETURN_IF_ERROR(ps::CheckParts(parts));
  // An earlier write that was lost must not keep the state from going with its step.
  return RunCall(*runtime_, internal::Effect::kNone, [&](const ps::Sharding& sharding) {
    return ps::Worker::StateCall(sharding, parts, from);
  });
}

Result<double> Node::GradientNorm(double order, double extra) {
  const ps::NormRequest request{order, extra};
  const auto shares =
      Collect(*runtime_, internal::Effect::kWrite, [&](const ps::Sharding& sharding) {
        ps::TableCall call = PartitionsCall(sharding, ps::OpKind::Measure, sharding.first(),
                                            Buffer::Copy(std::as_bytes(std::span(&request, 1))));
        call.synchronous = true;
        return call;
      });
  GW_RETURN_IF_ERROR(shares);
  ps::NormSum sum(order);
  for (const auto& [partition, reply] : *shares) {
    const auto share = internal::NumbersIn<double>(reply, 1);
    GW_RETURN_IF_ERROR(share);
    sum.AddShare(share->front());
  }
  return sum.norm();
}

Status Node::CheckWrites() {
  LostWrites& lost = runtime_->operations->lost_writes();
  if (!lost.any()) return {};
  return runtime_->Run([&] { return lost.Take(LostWrites::Among::kDropped); });
}

Status Node::Align(CallSite site) {
  const auto align = [site](ps::Worker& worker, ps::Workflow::Ended ended) {
    return worker.Align(site.id(), std::move(ended));
  };
  return RunWorkflow(*runtime_, align).status();
}

Status Node::MergeGroups(CallSite site) {
  const auto merge = [site](ps::Worker& worker, ps::Workflow::Ended ended) {
    return worker.MergeGroups(site.id(), std::move(ended));
  };
  return RunWorkflow(*runtime_, merge).status();
}

Status Node::Save(const std::string& folder, const Buffer& state, std::string* checkpoint) {
  const ps::Worker::SaveOptions options = SaveOptionsFor(*runtime_, folder, state);
  const Result<Buffer> saved =
      RunWorkflow(*runtime_, [&](ps::Worker& worker, ps::Workflow::Ended ended) {
        return worker.Save(options, std::move(ended));
      });
  if (saved.ok() && checkpoint != nullptr) *checkpoint = saved->text();
  return saved.status();
}

RequestId Node::SaveAsync(const std::string& folder, const Buffer& state, CallOptions options) {
  Runtime& runtime = *runtime_;
  const Status may_block = runtime.operations->CheckMayBlock();
  const auto fixed = std::make_shared<bool>(false);  // The main loop's.
  ps::Worker::SaveOptions save = SaveOptionsFor(runtime, folder, state);
  save.fixed = [fixed] { *fixed = true; };
  save.timeout = options.timeout;
  bool begun = false;
  RequestId id = runtime.operations->Begin(options, [&](const OperationPtr& operation) {
    operation->writes = true;
    GW_RETURN_IF_ERROR(may_block);
    GW_RETURN_IF_ERROR(runtime.FindTables());
    begun = true;
    ++runtime.pending_saves;
    operation->cancel = runtime.worker().Save(
        save,
        [&runtime, fixed, settle = internal::Settler(operation)](const Result<Buffer>& saved) {
          *fixed = true;
          --runtime.pending_saves;
          settle(saved);
        });
    return Status();
  });
  if (begun && !runtime.operations->Await([fixed] { return *fixed; }).ok()) Cancel(id);
  return id;
}

Result<Restored> Node::Restore(const std::string& folder) {
  const Result<std::string> path = ResolveFolder(folder);
  GW_RETURN_IF_ERROR(path);
  uint64_t step = 0;
  const Result<Buffer> state =
      RunWorkflow(*runtime_, [&](ps::Worker& worker, const ps::Workflow::Ended& ended) {
        return worker.Restore(*path, [&step, &worker, ended](Result<Buffer> restored) {
          step = worker.client().step();
          ended(std::move(restored));
        });
      });
  auto parts = state.ok() ? ps::UnpackState(state->text()) : state.status();
  GW_RETURN_IF_ERROR(parts);
  Buffer own = ps::TakeOwnState(*parts);
  return Restored{step, std::move(own), std::move(*parts)};
}

}  // namespace gradwire
