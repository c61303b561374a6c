#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "cluster/view.h"

namespace gradwire::scheduler {

// What a node has been told so far, and what more it asks for.
struct Reader {
  NodeId node;
  uint64_t version = 0;
  cluster::NodeSet follows;
  cluster::NodeSet adds;
};

// Indexes of the view's members, so that no message makes the scheduler go through all of them.
class Roster {
 public:
  explicit Roster(cluster::View& view);

  // The only way to change a member. Journal::ChangeMember calls it.
  void Put(NodeId id, cluster::MemberRecord member);

  // Those that must still register before the job starts.
  const std::set<NodeId>& missing() const { return missing_; }
  const std::set<NodeId>& awaited() const { return awaited_; }
  int belonging(Role role) const { return belonging_.at(static_cast<size_t>(role)); }
  // Nobody waits for a silent server once the others have finished.
  bool all_finished() const { return std::ssize(unfinished_) == unfinished_silent_servers_; }
  // No node is still expected to send a heartbeat.
  bool all_quiet() const { return responsive_ == 0; }
  // The lowest rank that has never had a holder.
  int unused_rank(Role role) const { return unused_rank_.at(static_cast<size_t>(role)); }
  std::optional<NodeId> WithIncarnation(uint64_t incarnation) const;
  std::optional<NodeId> WithName(Role role, const std::string& node_id) const;
  std::vector<NodeId> ChangedSince(uint64_t version) const;

  // Has no summary if there is nothing to tell.
  fb::ChangesT ChangesFor(const Reader& reader) const;

 private:
  // With a `sign` of -1, takes the member out of the indexes.
  void Index(NodeId id, const cluster::MemberRecord& member, int sign);
  void Summarize(fb::SummaryT& summary) const;

  cluster::View& view_;
  std::set<std::pair<uint64_t, NodeId>> by_version_;
  std::set<std::pair<uint64_t, NodeId>> by_incarnation_;
  std::set<std::pair<std::string, NodeId>> by_name_;
  std::set<NodeId> missing_;
  std::set<NodeId> awaited_;
  std::set<NodeId> unfinished_;
  std::array<int, 3> belonging_{};    // By role,
  std::array<int, 3> unused_rank_{};  // and so is this.
  int unfinished_silent_servers_ = 0;
  int responsive_ = 0;
};

}  // namespace gradwire::scheduler
