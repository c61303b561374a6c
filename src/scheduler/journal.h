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

// One attempt at a node's question.
struct Inquiry {
  NodeId node() const { return origin.sender; }

  rpc::Origin origin;
  uint64_t id = 0;
  Time received;
};

// Holds the scheduler's state, and lets no reply out before the changes behind it are on disk. The
// changes of one turn of the loop are written together.
class Journal {
 public:
  struct Listeners {
    Task committed;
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
  // The version of the last change that every node should hear of at once.
  uint64_t announced() const { return announced_; }

  // Call these with each change: of the view, whose new version it returns, or of the rest.
  uint64_t ChangeView();
  Edits& Change();
  void ChangeMember(NodeId id, const std::function<void(cluster::MemberRecord&)>& change);
  void AddEvent(EventKind kind, NodeId node, std::string name = {}, std::vector<uint8_t> data = {});

  // Runs `task` when the changes so far are stored and published, and never inside this call.
  void WhenCommitted(Task task);

  void Reply(const Inquiry& call, Result<Buffer> result);
  void AskAgain(const Inquiry& call, std::string waits_for);
  // Replies, and gives the same reply if the call is repeated.
  void Answer(const Inquiry& call, const Result<Buffer>& result);
  // Whether `call` has been dealt with before. If so, it has now been answered again.
  bool Repeated(const Inquiry& call, const fb::CallHeadT& head);

  // A job that has ended leaves no state for the next one to find.
  void Discard();
  // Later changes are not stored, and no reply to them is sent.
  void Close() { closed_ = true; }

 private:
  void Send(const rpc::Origin& origin, Result<rpc::Message> reply);
  void Commit();

  rpc::Endpoint& endpoint_;
  const Config& config_;
  State state_;
  Roster roster_;
  std::optional<StateFile> file_;
  Edits edits_;
  uint64_t announced_ = 0;
  const Listeners listeners_;
  bool dirty_ = false;
  bool closed_ = false;
  int failures_ = 0;
  std::vector<std::pair<rpc::Origin, Result<rpc::Message>>> held_;
  std::vector<Task> after_commit_;
  rpc::Timer commit_timer_;
};

}  // namespace gradwire::scheduler
