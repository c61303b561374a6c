// A worker's steps and saves.
#include <filesystem>

#include "gradwire/node.h"
#include "node/services.h"
#include "node/table_calls.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

using internal::Runtime;

// A worker's state is kept with the first partition of its server group.
ps::TableCall StateCall(const ps::Sharding& sharding, const Buffer& state) {
  return ps::PartitionCall(sharding.first(), ps::OpKind::SetState, 0, Buffer::Copy(state.bytes()));
}

cluster::Question AwaitSave(uint64_t save, bool committed, const std::string& folder) {
  fb::SaveProgressT progress;
  progress.save = save;
  progress.committed = committed;
  return {rpc::Method::AwaitSave, wire::Pack(progress), "save", folder};
}

Status SaveOutcome(const Result<Buffer>& answer) {
  const auto progress =
      answer.ok() ? wire::Unpack<fb::SaveProgressT>(answer->text()) : answer.status();
  return progress.ok() ? wire::UnpackStatus(progress->code, progress->error) : progress.status();
}

// Returns the save's number, once the servers have fixed its contents.
Result<uint64_t> BeginSave(Node& node, const std::string& folder, const Buffer& state) {
  Runtime& runtime = Runtime::Of(node);
  GW_RETURN_IF_ERROR(runtime.operations->CheckMayBlock());
  GW_RETURN_IF_ERROR(runtime.Run([&] { return runtime.FindTables(); }));
  Status ready = folder.empty() ? Status(Code::kInvalidArgument, "a save needs a folder")
                                : internal::CheckValue("a worker's state", state);
  if (ready.ok() && !state.empty()) {
    ready =
        RunCall(runtime, [&](const ps::Sharding& sharding) { return StateCall(sharding, state); });
  }
  if (ready.ok()) ready = runtime.DrainTables();
  GW_RETURN_IF_ERROR(Agree(runtime, "gradwire/save", ready));
  GW_RETURN_IF_ERROR(node.MergeGroups());

  // The servers may have another working folder.
  std::error_code ignored;
  const std::string path = std::filesystem::absolute(folder, ignored);
  const auto asked = Gather(runtime, {.name = "gradwire/save-folder"}, Buffer::Copy(path),
                            internal::Extent::kBrief);
  GW_RETURN_IF_ERROR(asked);
  for (const Buffer& other : asked->values) {
    if (other.text() == asked->values[0].text()) continue;
    return Fail(Code::kInvalidArgument, "the workers save to different folders, ",
                asked->values[0].text(), " and ", other.text(), "; give them all the same one");
  }
  const auto begun =
      asked->own_index == 0 ? AskAboutItem(runtime, rpc::Method::BeginSave, path) : Buffer();
  GW_RETURN_IF_ERROR(Agree(runtime, "gradwire/save-asked", begun.status()));
  const auto told =
      Gather(runtime, {.name = "gradwire/save-begun"}, *begun, internal::Extent::kBrief);
  GW_RETURN_IF_ERROR(told);
  const auto progress = wire::Unpack<fb::SaveProgressT>(told->values[0].text());
  if (!progress.ok()) return Status(Code::kUnavailable, "the first worker left during the save");
  const Status captured = SaveOutcome(runtime.Ask(AwaitSave(progress->save, false, folder)));
  GW_RETURN_IF_ERROR(Agree(runtime, "gradwire/save-captured", captured));
  return progress->save;
}

}  // namespace

Status Node::Step(const Buffer& state) {
  return runtime_->operations->Block([&] { return StepAsync(state); }).status();
}

RequestId Node::StepAsync(const Buffer& state, CallOptions options) {
  return SubmitCalls(*runtime_, std::move(options),
                     [&](const ps::Sharding& sharding) -> Result<std::vector<ps::TableCall>> {
                       GW_RETURN_IF_ERROR(internal::CheckValue("a worker's state", state));
                       ps::TableCall step = PartitionsCall(sharding, ps::OpKind::Step);
                       if (state.empty()) return internal::ListOf(std::move(step));
                       ps::TableCall set_state = StateCall(sharding, state);
                       set_state.argument = 1;
                       return internal::ListOf(std::move(set_state), std::move(step));
                     });
}

uint64_t Node::steps() const { return runtime_->context.stats.step.value(); }

Status Node::MergeGroups() {
  Runtime& runtime = *runtime_;
  GW_RETURN_IF_ERROR(runtime.Run([&] { return runtime.FindTables(); }));
  GW_RETURN_IF_ERROR(runtime.DrainTables());
  const auto met = Gather(runtime, {.name = "gradwire/merge"}, {}, internal::Extent::kBrief);
  GW_RETURN_IF_ERROR(met);
  if (runtime.Run([&] { return runtime.outlook().view.layout.server_groups; }) == 1) return {};
  // After one round the masters have every change, and after a second so has every group.
  Status merged;
  for (int round = 0; round < 2 && merged.ok() && met->own_index == 0; ++round) {
    merged = RunCall(runtime, [](const ps::Sharding& sharding) {
      return ForEveryGroup(sharding, PartitionsCall(sharding, ps::OpKind::Flush));
    });
  }
  return Agree(runtime, "gradwire/merged", merged);
}

Status Node::Save(const std::string& folder, const Buffer& state) {
  Status saved;
  // No worker has gone on, so a save that a failover or a restart cut short can be made again.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const auto save = BeginSave(*this, folder, state);
    saved = save.ok() ? Agree(*runtime_, "gradwire/saved",
                              SaveOutcome(runtime_->Ask(AwaitSave(*save, true, folder))))
                      : save.status();
    if (saved.code() != Code::kUnavailable) break;
  }
  return saved;
}

RequestId Node::SaveAsync(const std::string& folder, const Buffer& state, CallOptions options) {
  Runtime& runtime = *runtime_;
  const auto save = BeginSave(*this, folder, state);
  return runtime.operations->Begin(options, [&](const internal::OperationPtr& operation) {
    GW_RETURN_IF_ERROR(save);
    cluster::Question question = AwaitSave(*save, true, folder);
    question.timeout = options.timeout.value_or(Duration::max());
    ++runtime.pending_saves;
    operation->cancel =
        runtime.Ask(std::move(question), [&runtime, operation](const Result<Buffer>& answer) {
          --runtime.pending_saves;
          runtime.operations->Settle(operation, SaveOutcome(answer));
        });
    return Status();
  });
}

}  // namespace gradwire
