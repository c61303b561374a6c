// What a primary and a backup both have.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "cluster/view.h"
#include "partition/partition.h"
#include "rpc/endpoint.h"
#include "server/appender.h"
#include "server/memory_budget.h"

namespace gradwire::ps {

// A place in a partition's history. Two replicas at the same position hold the same state.
struct Position {
  uint64_t index = 0;
  uint32_t epoch = 0;  // The epoch of the primary that made the entry.
  friend bool operator==(const Position&, const Position&) = default;
};

// The latest writes, which some backup may still need.
class OpLog {
 public:
  struct Entry {
    uint32_t epoch;
    Code result;
    Op op;
  };

  static uint64_t BytesOf(const Op& op) { return sizeof(Entry) + op.payload.size(); }

  OpLog() = default;
  explicit OpLog(Position start) : base_(start) {}

  uint64_t trimmed() const { return base_.index; }
  Position last() const {
    return entries_.empty() ? base_
                            : Position{base_.index + entries_.size(), entries_.back().epoch};
  }
  uint64_t bytes() const { return bytes_; }
  const Entry& at(uint64_t index) const { return entries_.at(index - base_.index - 1); }
  // Whether the entries kept here lead from `position` to the last.
  bool Continues(Position position) const {
    return position == base_ || (position.index > base_.index && position.index <= last().index &&
                                 at(position.index).epoch == position.epoch);
  }

  void Append(Entry entry) {
    bytes_ += BytesOf(entry.op);
    entries_.push_back(std::move(entry));
  }
  // Counts a write that no backup will ask for, and keeps nothing.
  void Pass(uint32_t epoch) {
    Trim(UINT64_MAX);
    base_ = {base_.index + 1, epoch};
  }
  void Trim(uint64_t through) {
    for (; !entries_.empty() && base_.index < through; entries_.pop_front()) {
      base_ = {base_.index + 1, entries_.front().epoch};
      bytes_ -= BytesOf(entries_.front().op);
    }
  }

 private:
  Position base_;  // The position just before the first entry.
  PooledDeque<Entry> entries_;
  uint64_t bytes_ = 0;
};

// One server's copy of one partition.
struct Replica {
  // Applies and logs the next entry of another replica's log. Fails if the result is another here.
  Status Follow(const fb::LogEntry& entry, Op&& op, const store::FoundRows& found = {});
  // Describes an entry of the log to the copy with that ticket, in that greeting.
  fb::LogEntry Describe(uint64_t index, uint64_t to_ticket, uint64_t attempt) const;

  uint32_t partition = 0;
  uint64_t ticket = 0;
  uint32_t epoch = 0;                // The highest epoch that this copy has heard of.
  std::unique_ptr<Partition> state;  // Null until a new copy has its snapshot.
  OpLog log;
};

// A lane, as its replicas see it.
struct LaneContext {
  const cluster::View& view() const { return membership->view; }
  Logger& log() const { return endpoint.world().log; }
  Time Now() const { return endpoint.loop().Now(); }
  uint64_t server_shards() const { return shards.patterns.size() * server_copies; }

  rpc::Endpoint& endpoint;
  const Config& config;
  ShardContext shards;
  std::shared_ptr<const cluster::Membership> membership;
  // Passes a report to the scheduler, and retries until it arrives.
  std::function<void(const fb::CopyReportT&)> report;
  // Makes the server leave the job, since it cannot hold a true copy.
  std::function<void(const Status&)> fail;
  Time last_request{};  // When the latest table request came.
  Time last_tick{};
  uint64_t server_copies = 0;  // How many partitions have a copy on any lane of this server.
  MemoryBudget memory{endpoint.world()};
  std::unique_ptr<Appender> appender =
      std::make_unique<Appender>(endpoint, config.heartbeat_timeout);
};

}  // namespace gradwire::ps
