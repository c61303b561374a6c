#include "node/table_calls.h"

#include "node/services.h"

namespace gradwire::internal {
namespace {

std::string SpecKey(const std::string& name) { return "gradwire/table/" + name; }

void Submit(ps::Client& client, const OperationPtr& operation, std::vector<ps::TableCall> calls,
            std::optional<Duration> timeout, bool steps) {
  operation->parts_left = calls.size();
  uint64_t last = 0;
  for (ps::TableCall& call : calls) {
    call.timeout = timeout;
    call.trace = operation->number;
    last = client.Submit(std::move(call), [operation, steps](const Status& status) {
      if (operation->settled) return;
      if (operation->error.ok()) operation->error = status;
      if (--operation->parts_left > 0) return;
      Operations& operations = *operation->operations;
      if (steps && operation->error.ok())
        operation->error = operations.lost_writes().Take(LostWrites::Among::kDropped);
      operations.Settle(operation, {});
    });
  }
  operation->cancel = [&client, first = last + 1 - calls.size(), last](const Status& cause) {
    for (uint64_t id = last; id >= first; --id) client.Cancel(id, cause);
  };
}

}  // namespace

RequestId SubmitCalls(Runtime& runtime, Effect effect, CallOptions options, const MakeCalls& make) {
  Operations& operations = *runtime.operations;
  std::shared_ptr<const ps::Sharding> sharding;
  Status usable;
  const auto has_room = [&] {
    const auto client = runtime.FindTables();
    usable = client.status();
    if (client.ok()) sharding = (*client)->sharding();
    return !client.ok() || (*client)->pending_bytes() < runtime.context.config.queue_bytes;
  };
  if (!runtime.Run(has_room)) {
    // The calls ahead have deadlines of their own, so this wait needs none by default.
    const Time deadline =
        Later(runtime.context.clock.Now(), options.timeout.value_or(Duration::max()));
    const Status room = operations.AwaitRoom(has_room, "the servers", deadline);
    if (!room.ok()) usable = room;
  }
  auto calls = usable.ok() ? make(*sharding) : usable;
  return operations.Begin(options, [&](const OperationPtr& operation) {
    operation->writes = effect != Effect::kNone;
    GW_RETURN_IF_ERROR(calls);
    const auto client = runtime.FindTables();
    GW_RETURN_IF_ERROR(client);
    if (effect == Effect::kWrite || effect == Effect::kOverwrite) {
      const Status earlier = operations.lost_writes().Take(LostWrites::Among::kDropped);
      if (!earlier.ok()) return Status(earlier.code(), std::string(earlier.message()));
    }
    if (effect == Effect::kWrite) runtime.attendance.NoteOtherWrite();
    if (effect == Effect::kOverwrite && !runtime.attendance.BeginOverwrite()) {
      operations.Settle(operation, {});
      return Status();
    }
    Submit(**client, operation, std::move(*calls), options.timeout, effect == Effect::kStep);
    return Status();
  });
}

Status RunCall(Runtime& runtime, Effect effect,
               const std::function<ps::TableCall(const ps::Sharding&)>& make) {
  const auto submit = [&] {
    return SubmitCalls(runtime, effect, {},
                       [&](const ps::Sharding& sharding) { return ListOf(make(sharding)); });
  };
  return runtime.operations->Block(submit).status();
}

Status CreateTable(Runtime& runtime, const table::Spec& spec) {
  GW_RETURN_IF_ERROR(spec.Validate());
  GW_RETURN_IF_ERROR(runtime.Run([&] { return runtime.FindTables(); }));
  const Buffer json = Buffer::Copy(spec.ToJson());
  const auto first =
      AskAboutItem(runtime, rpc::Method::PutMetadata, SpecKey(spec.name), json, /*replace=*/false);
  const auto known = first.ok() ? table::Spec::FromJson(first->text()) : first.status();
  GW_RETURN_IF_ERROR(known);
  if (const std::string difference = spec.DifferenceFrom(*known); !difference.empty()) {
    return Fail(Code::kFailedPrecondition, "table ", Quote(spec.name),
                " was opened elsewhere with other options: ", difference);
  }

  const Status created = RunCall(runtime, Effect::kNone, [&](const ps::Sharding& sharding) {
    return OnTable(spec, JobCall(sharding, ps::OpKind::Create, 0, json));
  });
  // Options that every server refused must not keep the name from being used with better ones.
  if (!created.ok() && created.outcome() == Outcome::kNotApplied &&
      created.code() != Code::kDeadlineExceeded && created.code() != Code::kCancelled) {
    std::ignore = AskAboutItem(runtime, rpc::Method::DeleteMetadata, SpecKey(spec.name));
  }
  return created;
}

}  // namespace gradwire::internal
