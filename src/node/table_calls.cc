#include "node/table_calls.h"

namespace gradwire::internal {
namespace {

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
    if (effect == Effect::kWrite) runtime.meetings.NoteOtherWrite();
    if (effect == Effect::kOverwrite && !runtime.meetings.BeginOverwrite()) {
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

Result<std::map<uint32_t, Buffer>> Collect(
    Runtime& runtime, Effect effect,
    const std::function<ps::TableCall(const ps::Sharding&)>& make) {
  // A staged call may outlast this one, if it is cancelled.
  const auto replies = std::make_shared<std::map<uint32_t, Buffer>>();
  GW_RETURN_IF_ERROR(RunCall(runtime, effect, [&](const ps::Sharding& sharding) {
    ps::TableCall call = make(sharding);
    call.sink = [replies, pieces = call.pieces](size_t piece, const Buffer& reply) {
      (*replies)[pieces[piece].partition] = Buffer::Copy(reply.bytes());
      return Status();
    };
    return call;
  }));
  return std::move(*replies);
}

}  // namespace gradwire::internal
