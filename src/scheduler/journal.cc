#include "scheduler/journal.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

const char* const kStateFile = "scheduler.state";
// A node that falls further behind than this misses events.
constexpr size_t kKeptEvents = 1024;

}  // namespace

Result<State> Journal::Load(Disk& disk, const Config& config, uint64_t job) {
  State fresh{.job = job};
  fresh.view.layout = cluster::LayoutOf(config);
  if (config.recovery_path.empty()) return fresh;
  GW_RETURN_IF_ERROR(disk.MakeFolder(config.recovery_path).WithContext("recovery_path"));
  GW_RETURN_IF_ERROR(disk.SyncFolder(config.recovery_path + "/.."));
  const std::string path = config.recovery_path + "/" + kStateFile;
  const auto file = ReadFile(disk, path, limits::kGiB);
  if (file.status().code() == Code::kNotFound) return fresh;
  GW_RETURN_IF_ERROR(file);
  auto state = State::Decode(*file);
  if (!state.ok()) return state.status().WithContext(path);
  if (state->job != job) {
    return Fail(Code::kFailedPrecondition, path,
                " belongs to another job; remove it, or give this job its own recovery_path");
  }
  return state;
}

Journal::Journal(rpc::Endpoint& endpoint, const Config& config, State state, Listeners listeners)
    : endpoint_(endpoint),
      config_(config),
      state_(std::move(state)),
      listeners_(std::move(listeners)),
      commit_timer_(endpoint.loop()) {}

uint64_t Journal::ChangeView() {
  Change();
  return ++view().summary.version;
}

void Journal::Change() {
  if (!std::exchange(dirty_, true)) commit_timer_.After({}, [this] { Commit(); });
}

cluster::MemberRecord& Journal::ChangeMember(NodeId id) {
  cluster::MemberRecord& member = view().members[id];
  member.version = ChangeView();
  return member;
}

void Journal::AddEvent(EventKind kind, NodeId node, std::string name, std::vector<uint8_t> data) {
  auto& events = view().events;
  fb::JobEventT& event = events.emplace_back();
  event.kind = static_cast<uint8_t>(kind);
  event.node = wire::PackNode(node);
  event.name = std::move(name);
  event.payload = std::move(data);
  event.version = ChangeView();
  size_t bytes = 0;
  for (const fb::JobEventT& kept : events) bytes += kept.payload.size();
  for (; events.size() > kKeptEvents || bytes > limits::kDirectoryBytes; events.pop_front()) {
    bytes -= events.front().payload.size();
  }
}

void Journal::Reply(const Call& call, Result<Buffer> result) {
  if (!result.ok()) return Send(call.origin, result.status());
  Send(call.origin, rpc::Message{.payload = std::move(*result)});
}

void Journal::AskAgain(const Call& call, std::string waits_for) {
  Send(call.origin, rpc::Message{.head = std::move(waits_for)});
}

void Journal::Answer(const Call& call, const Result<Buffer>& result) {
  state_.answers[call.node()].by_call.insert_or_assign(call.id, result);
  Change();
  Reply(call, result);
}

bool Journal::Repeated(const Call& call, uint64_t watermark) {
  Answers& answers = state_.answers[call.node()];
  answers.watermark = std::max(answers.watermark, watermark);
  answers.by_call.erase(answers.by_call.begin(), answers.by_call.lower_bound(answers.watermark));
  if (call.id == 0) return false;
  if (call.id < answers.watermark) {
    Reply(call, Status(Code::kCancelled, "the caller has given this call up"));
    return true;
  }
  const auto kept = answers.by_call.find(call.id);
  if (kept != answers.by_call.end()) Reply(call, kept->second);
  return kept != answers.by_call.end();
}

void Journal::Discard() {
  if (config_.recovery_path.empty()) return;
  const Status removed = endpoint_.world().disk.Remove(config_.recovery_path + "/" + kStateFile);
  if (!removed.ok()) endpoint_.world().log.Warn("state_unwritable", {{"cause", removed.message()}});
}

void Journal::Send(const rpc::Origin& origin, Result<rpc::Message> reply) {
  if (dirty_) {
    held_.emplace_back(origin, std::move(reply));
  } else {
    endpoint_.Reply(origin, std::move(reply));
  }
}

void Journal::Commit() {
  if (closed_) return;
  World& world = endpoint_.world();
  const Status written =
      config_.recovery_path.empty()
          ? Status()
          : ReplaceFile(world.disk, config_.recovery_path, kStateFile, state_.Encode());
  if (!written.ok()) {
    world.log.Repeating(LogLevel::kError, "state_unwritable", {{"cause", written.message()}});
    // Tries are counted, not time, which may have passed while the process was stopped.
    constexpr Duration kPause = std::chrono::milliseconds(100);
    if (++failures_ * kPause > 3 * config_.heartbeat_timeout) {
      return listeners_.broken(written.WithContext("the scheduler cannot keep its state"));
    }
    return commit_timer_.After(kPause, [this] { Commit(); });
  }
  failures_ = 0;
  dirty_ = false;
  for (auto& [origin, reply] : std::exchange(held_, {})) endpoint_.Reply(origin, std::move(reply));
  listeners_.committed();
}

}  // namespace gradwire::scheduler
