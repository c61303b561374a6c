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

// What one node has been told of the view, and which further members it asks for.
struct Reader {
  NodeId node;
  uint64_t version = 0;
  cluster::NodeSet follows;
  cluster::NodeSet adds;
};

// Indexes the view's members, so that no message makes the scheduler go through all of them.
class Roster {
 public:
  explicit Roster(cluster::View& view);

  // This is the only way to change a member, and only Journal::ChangeMember calls it.
  void Put(NodeId id, cluster::MemberRecord member);

  // The nodes of the job's first layout that are not running. The job starts once there are none.
  const std::set<NodeId>& missing() const { return missing_; }
  const std::set<NodeId>& awaited() const { return awaited_; }
  int belonging(Role role) const { return belonging_.at(static_cast<size_t>(role)); }
  // Whether all nodes have finished. Silent servers are not waited for.
  bool all_finished() const { return std::ssize(unfinished_) == unfinished_silent_servers_; }
  // Whether no node is still expected to send a heartbeat.
  bool all_quiet() const { return responsive_ == 0; }
  // The lowest rank that has never had a holder.
  int unused_rank(Role role) const { return unused_rank_.at(static_cast<size_t>(role)); }
  std::optional<NodeId> WithIncarnation(uint64_t incarnation) const;
  std::optional<NodeId> WithName(Role role, const std::string& node_id) const;
  std::vector<NodeId> ChangedSince(uint64_t version) const;

  // What the reader has not been told yet. The result has no summary if there is nothing to tell.
  fb::ChangesT ChangesFor(const Reader& reader) const;

 private:
  // Adds the member to the indexes if `sign` is +1, and takes it out if `sign` is -1.
  void Index(NodeId id, const cluster::MemberRecord& member, int sign);
  void Summarize(fb::SummaryT& summary) const;

  cluster::View& view_;
  std::set<std::pair<uint64_t, NodeId>> by_version_;
  std::set<std::pair<uint64_t, NodeId>> by_incarnation_;
  std::set<std::pair<std::string, NodeId>> by_name_;
  std::set<NodeId> missing_;
  std::set<NodeId> awaited_;          // The dead workers whose restart the job waits for.
  std::set<NodeId> unfinished_;       // The members that belong to the job and have not finished.
  std::array<int, 3> belonging_{};    // By role: how many members belong to the job.
  std::array<int, 3> unused_rank_{};  // By role.
  int unfinished_silent_servers_ = 0;
  int responsive_ = 0;  // How many members are present and not silent.
};

}  // namespace gradwire::scheduler
