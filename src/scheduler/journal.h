#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "rpc/endpoint.h"
#include "scheduler/roster.h"
#include "scheduler/state_file.h"

namespace gradwire::scheduler {

// One attempt at a call to the scheduler. All attempts at the same call have the same id.
struct Inquiry {
  NodeId node() const { return origin.sender; }

  rpc::Origin origin;
  uint64_t id = 0;
  Time received;
};

// Owns the scheduler's state, and holds back each reply until the changes before it are on disk.
// The changes of one turn of the loop are committed together.
class Journal {
 public:
  struct Listeners {
    Task committed;  // Runs after each commit.
    // The state has been unwritable for too long, so the scheduler can only give up.
    std::function<void(const Status&)> broken;
  };

  static State NewState(const Config& config, uint64_t job);
  // Reads the state in `recovery_path`, or starts a new one.
  static Result<State> Load(Disk& disk, const Config& config, uint64_t job);
  Journal(rpc::Endpoint& endpoint, const Config& config, State state, Listeners listeners);

  State& state() { return state_; }
  cluster::View& view() { return state_.view; }
  const Roster& roster() const { return roster_; }
  // The version of the last change to the view that every node should be told of at once.
  uint64_t announced() const { return announced_; }

  // Every change needs one of these calls, which schedule a commit. ChangeView returns the view's
  // new version. Change returns the Edits in which to mark what else has changed.
  uint64_t ChangeView();
  Edits& Change();
  void ChangeMember(NodeId id, const std::function<void(cluster::MemberRecord&)>& change);
  void AddEvent(EventKind kind, NodeId node, std::string name = {}, std::vector<uint8_t> data = {});

  // Runs `task` once the changes so far are stored and published, and never inside this call.
  void WhenCommitted(Task task);

  void Reply(const Inquiry& call, Result<Buffer> result);
  void AskAgain(const Inquiry& call, std::string_view waits_for);
  // Like Reply, but also stores the result, so that a repetition of the call gets the same one.
  void Answer(const Inquiry& call, const Result<Buffer>& result);
  // Returns true, and replies, if `call` has been answered before or its caller has given it up.
  bool Repeated(const Inquiry& call, const fb::CallHeadT& head);

  // Removes the state file, so that the next job does not find the state of one that has ended.
  void Discard();
  // Stops committing. Later changes are not stored, and the replies behind them are never sent.
  void Close() { closed_ = true; }

 private:
  void Send(const rpc::Origin& origin, Result<rpc::Message> reply);
  void Commit();

  rpc::Endpoint& endpoint_;
  const Config& config_;
  State state_;
  Roster roster_{state_.view};
  std::optional<StateFile> file_;  // Empty if the job has no recovery_path.
  Edits edits_;                    // What has changed since the last commit.
  uint64_t announced_ = 0;
  const Listeners listeners_;
  bool dirty_ = false;  // A commit is due, so replies wait in held_.
  bool closed_ = false;
  int failures_ = 0;  // The number of consecutive writes that have failed.
  std::vector<std::pair<rpc::Origin, Result<rpc::Message>>> held_;
  std::vector<Task> after_commit_;
  rpc::Timer commit_timer_{endpoint_.loop()};
};

}  // namespace gradwire::scheduler
