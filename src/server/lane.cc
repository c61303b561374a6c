#include "server/lane.h"

#include <algorithm>

#include "cluster/scheduler_client.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

store::Keys KeysOf(const Op& op) { return op.payload.as<uint64_t>().first(op.keys); }

}  // namespace

// Writes are refused before memory runs out, but a backup cannot refuse, and another process may
// take what was left. A write may then be half applied, so the lane drops its copies and leaves.
void Lane::WhileMemoryLasts(const auto& work) {
  if (out_of_memory_) return;
  try {
    work();
  } catch (const std::bad_alloc&) {
    out_of_memory_ = true;
    copies_.clear();
    context_.shards.patterns.clear();
    context_.shards.pages.reset();
    context_.log().Error("out_of_memory", {{"cause", "an allocation failed"}});
    context_.fail({Code::kResourceExhausted, "it ran out of memory"});
  }
}

Lane::Lane(LaneContext context, int index)
    : context_(std::move(context)),
      index_(index),
      upkeep_(
          context_, index,
          [this](uint32_t partition) {
            const Copy* copy = CopyOf(partition);
            if (copy == nullptr) return Upkeep::Copy();
            return Upkeep::Copy{copy->replica.state.get(), copy->primary.has_value()};
          },
          [this](const Task& slice) { WhileMemoryLasts(slice); }),
      tick_timer_(context_.endpoint.loop()) {
  context_.shards.pages = store::NewPagePool();
  rpc::Endpoint& endpoint = context_.endpoint;
  for (const rpc::Method method : {rpc::Method::Table, rpc::Method::Read}) {
    endpoint.Handle(method, [this](const rpc::Origin& origin, const rpc::Message& request) {
      WhileMemoryLasts([&] { OnTableRequest(origin, request); });
    });
  }
  endpoint.Handle(rpc::Method::Append,
                  [this](const rpc::Origin& origin, const rpc::Message& message) {
                    WhileMemoryLasts([&] { context_.endpoint.Reply(origin, OnAppends(message)); });
                  });
  for (const rpc::Method method : {rpc::Method::Greet, rpc::Method::Install}) {
    endpoint.Handle(method, [this](const rpc::Origin& origin, const rpc::Message& message) {
      WhileMemoryLasts([&] { context_.endpoint.Reply(origin, OnReplication(message)); });
    });
  }
  tick_timer_.Every(cluster::HeartbeatInterval(context_.config.heartbeat_timeout) / 2,
                    [this] { WhileMemoryLasts([this] { Tick(); }); });
}

void Lane::OnMembership(std::shared_ptr<const cluster::Membership> membership) {
  const auto before = std::exchange(context_.membership, std::move(membership));
  context_.endpoint.SetId(wire::UnpackNode(context_.membership->self.node));
  WhileMemoryLasts([this] {
    copies_.resize(context_.view().placements.size());
    context_.server_copies = 0;
    for (uint32_t partition = 0; partition < copies_.size(); ++partition) Place(partition);
  });
  if (before != nullptr) DisconnectGone(before->view);
}

// A connection that was opened after its server died would otherwise go on trying for ever.
void Lane::DisconnectGone(const cluster::View& before) {
  for (const NodeId id : before.Nodes(Role::kServer)) {
    const cluster::MemberRecord& was = before.Server(id.rank);
    const cluster::MemberRecord* is = context_.view().Find(id);
    if (is != nullptr && cluster::Present(*is) && is->incarnation == was.incarnation) continue;
    rpc::Peer lane = cluster::InboxOf(was);
    for (const uint16_t port : was.lane_ports) {
      lane.address.port = port;
      context_.endpoint.Disconnect(lane, {kRetry, "it is no longer part of the job"});
    }
  }
}

Replica* Lane::Find(uint32_t partition) {
  Copy* copy = CopyOf(partition);
  return copy != nullptr ? &copy->replica : nullptr;
}

void Lane::Place(uint32_t partition) {
  const cluster::Membership& membership = *context_.membership;
  const fb::PlacementT& placement = membership.view.placements[partition];
  const auto mine = std::ranges::find_if(placement.copies, [&](const fb::Copy& copy) {
    return membership.view.Server(copy.server()).incarnation == membership.self.incarnation;
  });
  if (mine != placement.copies.end()) ++context_.server_copies;
  std::unique_ptr<Copy>& copy = copies_[partition];
  if (mine == placement.copies.end() || mine->lane() != index_) return copy.reset();
  if (copy == nullptr || copy->replica.ticket != mine->ticket()) {
    copy = std::make_unique<Copy>(context_, partition, mine->ticket());
    // Only a job's first copies are in sync before their server has heard of them.
    if (mine->in_sync()) {
      copy->replica.state =
          std::make_unique<Partition>(context_.shards, membership.view.layout, partition);
    }
  }

  Replica& replica = copy->replica;
  replica.epoch = std::max(replica.epoch, placement.epoch);
  if (copy->primary && copy->primary->epoch() != replica.epoch) copy->primary.reset();
  if (mine != placement.copies.begin() || placement.epoch != replica.epoch ||
      replica.state == nullptr)
    return;
  if (!copy->primary) copy->primary.emplace(context_, replica);
  copy->primary->Update();
}

void Lane::RunInBatches(std::span<const Op> ops, const auto& run) {
  PooledVector<store::FoundRows> found(ops.size());
  for (size_t begin = 0, end = 0; begin < ops.size(); begin = end) {
    finder_.Clear();
    // Any other kind may replace a shard, so it is a batch by itself.
    for (; end < ops.size() && Is<ops::Pull, ops::Push, ops::PushPull>(ops[end].kind) &&
           finder_.Takes(ops[end].keys);
         ++end) {
      const Op& op = ops[end];
      const Copy* copy = CopyOf(op.partition);
      if (copy == nullptr || copy->replica.state == nullptr) continue;
      const store::RowStore* store = copy->replica.state->StoreSearchedBy(op);
      if (store == nullptr) continue;
      found[end] = IsWrite(op.kind) ? recent_.Recall(*store, KeysOf(op), finder_)
                                    : finder_.Add(*store, KeysOf(op));
    }
    finder_.Finish();
    end = std::max(end, begin + 1);
    for (size_t index = begin; index < end; ++index) {
      const Op& op = ops[index];
      if (found[index].store != nullptr && Is<ops::Pull>(op.kind) && op.writer != kReader)
        recent_.Remember(KeysOf(op), found[index]);
      run(index, found[index]);
    }
  }
}

void Lane::OnTableRequest(const rpc::Origin& origin, const rpc::Message& request) {
  auto ops = UnpackRequest(request);
  if (!ops.ok()) {
    context_.endpoint.Drop(ops.status());
    return context_.endpoint.Reply(origin, ops.status());
  }
  context_.last_request = context_.Now();
  PooledVector<size_t> reply_bytes(ops->size());
  std::ranges::transform(*ops, reply_bytes.begin(), [this](const Op& op) -> size_t {
    const Copy* copy = CopyOf(op.partition);
    return copy != nullptr && copy->primary ? copy->replica.state->shards().ReplyBytes(op) : 0;
  });
  const auto reply = MakePooled<PendingReply>(context_.endpoint, origin, reply_bytes, not_primary_);
  std::optional<bool> steps_ahead;
  RunInBatches(*ops, [&](size_t part, const store::FoundRows& found) {
    Op& op = (*ops)[part];
    Copy* copy = CopyOf(op.partition);
    if (Is<ops::StepAhead>(op.kind)) {
      if (!steps_ahead) steps_ahead = MayStepAhead(std::span(*ops).subspan(part));
      if (*steps_ahead) copy->primary->StepAhead({std::move(op), reply, part});
    } else if (copy != nullptr && copy->primary) {
      copy->primary->Submit({std::move(op), reply, part}, found);
    }
  });
  context_.appender->Flush();
}

bool Lane::MayStepAhead(std::span<const Op> ops) {
  return std::ranges::all_of(ops, [this](const Op& op) {
    if (!Is<ops::StepAhead>(op.kind)) return true;
    const Copy* copy = CopyOf(op.partition);
    return copy != nullptr && copy->primary && copy->primary->MayStepAhead(op);
  });
}

Result<rpc::Message> Lane::OnAppends(const rpc::Message& message) {
  auto appends = UnpackAppends(message);
  if (!appends.ok()) {
    context_.endpoint.Drop(appends.status());
    return appends.status();
  }
  PartResults results;
  results.reserve(appends->ops.size());
  RunInBatches(appends->ops, [&](size_t index, const store::FoundRows& found) {
    const fb::LogEntry& entry = appends->entries[index];
    const auto copy = BackupFor(entry.part().partition(), entry.ticket(), entry.epoch());
    const Status taken = copy.ok()
                             ? (*copy)->backup.Append(entry, std::move(appends->ops[index]), found)
                             : copy.status();
    results.push_back(taken.ok() ? Result<Buffer>(Buffer()) : taken);
  });
  return PackReply(results);
}

Result<rpc::Message> Lane::OnReplication(const rpc::Message& message) {
  const auto* head = wire::Verify<fb::Replication>(message.head);
  if (head == nullptr) {
    const Status malformed(Code::kInvalidArgument, "a replication message is malformed");
    context_.endpoint.Drop(malformed);
    return malformed;
  }
  GW_ASSIGN(Copy* const copy, BackupFor(head->partition(), head->ticket(), head->epoch()));
  return copy->backup.Handle(*head, message);
}

Result<Lane::Copy*> Lane::BackupFor(uint32_t partition, uint64_t ticket, uint32_t epoch) {
  Copy* copy = CopyOf(partition);
  if (copy == nullptr || copy->replica.ticket != ticket)
    return Status(kRetry, "it does not have that copy");
  // This check stops a primary that was replaced from acknowledging anything more.
  if (epoch < copy->replica.epoch) return Status(kRetry, "the partition has a newer primary");
  copy->replica.epoch = epoch;
  copy->primary.reset();
  return copy;
}

void Lane::Tick() {
  context_.last_tick = context_.Now();
  const BackupStream* laggard = nullptr;
  std::pair<uint32_t, uint64_t> stall;
  for (const std::unique_ptr<Copy>& copy : copies_) {
    if (copy == nullptr || !copy->primary) continue;
    copy->primary->Tick();
    if (laggard == nullptr && (laggard = copy->primary->Laggard()) != nullptr)
      stall = {copy->replica.partition, laggard->acknowledged()};
  }
  World& world = context_.endpoint.world();
  if (laggard == nullptr || std::exchange(stall_, stall) != stall) stall_wait_.reset();
  if (laggard == nullptr) return;
  if (!stall_wait_) stall_wait_.emplace(world.log, "replication", "", world.clock.Now());
  stall_wait_->StillWaitingFor(laggard->name());
}

}  // namespace gradwire::ps
