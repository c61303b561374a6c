#include "scheduler/journal.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire::scheduler {
namespace {

// A node that falls more than this many events behind misses the oldest.
constexpr size_t kKeptEvents = 1024;

}  // namespace

State Journal::NewState(const Config& config, uint64_t job) {
  return {.job = job, .view = {.layout = cluster::LayoutOf(config)}};
}

Result<State> Journal::Load(Disk& disk, const Config& config, uint64_t job) {
  if (config.recovery_path.empty()) return NewState(config, job);
  GW_RETURN_IF_ERROR(disk.MakeFolder(config.recovery_path).WithContext("recovery_path"));
  GW_RETURN_IF_ERROR(disk.SyncFolder(config.recovery_path + "/.."));
  auto stored = StateFile(disk, config.recovery_path).Read(job);
  if (stored.status().code() == Code::kNotFound) return NewState(config, job);
  return stored;
}

Journal::Journal(rpc::Endpoint& endpoint, const Config& config, State state, Listeners listeners)
    : endpoint_(endpoint),
      config_(config),
      state_(std::move(state)),
      listeners_(std::move(listeners)) {
  if (!config.recovery_path.empty()) file_.emplace(endpoint.world().disk, config.recovery_path);
}

uint64_t Journal::ChangeView() {
  Change();
  return announced_ = ++view().summary.version;
}

Edits& Journal::Change() {
  if (!std::exchange(dirty_, true)) commit_timer_.After({}, [this] { Commit(); });
  return edits_;
}

void Journal::ChangeMember(NodeId id, const std::function<void(cluster::MemberRecord&)>& change) {
  const cluster::MemberRecord* old = view().Find(id);
  cluster::MemberRecord member = old != nullptr ? *old : cluster::MemberRecord();
  change(member);
  member.version = ++view().summary.version;
  Change();

  // Every node registers, finishes and says goodbye. Waking all nodes for each of those changes
  // would have quadratic cost, so they learn of such changes with their next heartbeat.
  const bool moved = old == nullptr || old->incarnation != member.incarnation ||
                     old->standing != member.standing || old->silent != member.silent;
  const cluster::Phase phase = view().summary.phase;
  if (moved && (phase == cluster::Phase::Running ||
                (phase == cluster::Phase::Saving && id.role == Role::kServer))) {
    announced_ = member.version;
  }
  roster_.Put(id, std::move(member));
}

void Journal::AddEvent(EventKind kind, NodeId node, std::string name, std::vector<uint8_t> data) {
  auto& events = view().events;
  events.push_back({.kind = static_cast<uint8_t>(kind),
                    .node = wire::PackNode(node),
                    .name = std::move(name),
                    .payload = std::move(data),
                    .version = ChangeView()});
  size_t bytes = 0;
  for (const fb::JobEventT& kept : events) bytes += kept.payload.size();
  for (; events.size() > kKeptEvents || bytes > limits::kDirectoryBytes; events.pop_front()) {
    bytes -= events.front().payload.size();
  }
}

void Journal::WhenCommitted(Task task) {
  Change();
  after_commit_.push_back(std::move(task));
}

void Journal::Reply(const Inquiry& call, Result<Buffer> result) {
  if (!result.ok()) return Send(call.origin, result.status());
  Send(call.origin, rpc::Message{.payload = std::move(*result)});
}

void Journal::AskAgain(const Inquiry& call, std::string_view waits_for) {
  Send(call.origin, rpc::Message{.head = rpc::Head(waits_for)});
}

void Journal::Answer(const Inquiry& call, const Result<Buffer>& result) {
  state_.answers[call.node()].by_call.insert_or_assign(call.id, result);
  Change().answers.insert(call.node());
  Reply(call, result);
}

bool Journal::Repeated(const Inquiry& call, const fb::CallHeadT& head) {
  Answers& answers = state_.answers[call.node()];
  answers.Trim(head);
  if (call.id == 0) return false;
  if (answers.Closed(call.id)) {
    Reply(call, Status(Code::kCancelled, "the caller has given this call up"));
    return true;
  }
  const auto kept = answers.by_call.find(call.id);
  if (kept != answers.by_call.end()) Reply(call, kept->second);
  return kept != answers.by_call.end();
}

void Journal::Discard() {
  const Status removed = file_ ? file_->Remove() : Status();
  if (!removed.ok()) endpoint_.world().log.Warn("state_unwritable", {{"cause", removed.message()}});
}

void Journal::Send(const rpc::Origin& origin, Result<rpc::Message> reply) {
  if (!dirty_) return endpoint_.Reply(origin, std::move(reply));
  held_.emplace_back(origin, std::move(reply));
}

void Journal::Commit() {
  if (closed_) return;
  World& world = endpoint_.world();
  edits_.members = roster_.ChangedSince(edits_.since);
  Status written;
  if (file_) {
    const auto work = world.disk_watch.Begin(config_.recovery_path);
    written = file_->Write(state_, edits_);
  }
  if (!written.ok()) {
    world.log.Repeating(LogLevel::kError, "state_unwritable", {{"cause", written.message()}});
    // The limit counts attempts, not time, since time also passes while the process is suspended.
    constexpr Duration kPause = std::chrono::milliseconds(100);
    if (++failures_ * kPause > 3 * config_.heartbeat_timeout) {
      return listeners_.broken(written.WithContext("the scheduler cannot keep its state"));
    }
    return commit_timer_.After(kPause, [this] { Commit(); });
  }
  failures_ = 0;
  dirty_ = false;
  edits_ = {.since = view().summary.version};
  for (auto& [origin, reply] : std::exchange(held_, {})) endpoint_.Reply(origin, std::move(reply));
  const std::vector<Task> tasks = std::exchange(after_commit_, {});
  listeners_.committed();
  for (const Task& task : tasks) task();
}

}  // namespace gradwire::scheduler
