#include "coordinator/checkpointer.h"

#include <algorithm>

#include "cluster/meeting_client.h"
#include "coordinator/save.h"
#include "server/capture_writer.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

constexpr int kSaveAttempts = 3;
// Results are kept for workers that have not asked for them yet.
constexpr size_t kKeptOrders = 64;

}  // namespace

Checkpointer::Checkpointer(rpc::Endpoint& endpoint, const Config& config,
                           scheduler::Scheduler& scheduler, std::optional<Client>& client)
    : endpoint_(endpoint),
      config_(config),
      scheduler_(scheduler),
      journal_(scheduler.journal()),
      client_(client),
      held_timer_(endpoint.loop()),
      interval_timer_(endpoint.loop()),
      save_timer_(endpoint.loop()) {
  if (!config.checkpoint_dir.empty()) scheduler_.SaveBeforeEnding();
  scheduler_.Serve(rpc::Method::AwaitSave,
                   [this](const scheduler::Inquiry& call, const fb::ItemT& item) {
                     held_.emplace_back(call, item.number);
                     ReleaseHeld(false);
                   });
  scheduler_.Serve(rpc::Method::SaveForSignal,
                   [this](const scheduler::Inquiry& call, const fb::ItemT&) {
                     fb::ItemT save;
                     save.number = SaveForSignal();
                     journal_.Reply(call, wire::Pack(save));
                   });
  held_timer_.Every(cluster::HeartbeatInterval(config.heartbeat_timeout),
                    [this] { ReleaseHeld(true); });
}

void Checkpointer::OnPhase(cluster::Phase phase) {
  const bool automatic = !config_.checkpoint_dir.empty();
  if (phase > cluster::Phase::Running) {
    interval_timer_.Cancel();
  } else if (automatic && config_.checkpoint_interval > Duration::zero() &&
             !interval_timer_.pending()) {
    interval_timer_.Every(config_.checkpoint_interval, [this] {
      if (queue_.empty()) Add({config_.checkpoint_dir, Cause::kInterval});
    });
  }
  if (phase == cluster::Phase::Saving && !std::exchange(ending_, true))
    automatic ? Add({config_.checkpoint_dir, Cause::kEnd}) : scheduler_.End({});
}

void Checkpointer::Request(std::string folder, bool background,
                           scheduler::Meetings::Conclude tell) {
  Add({std::move(folder), Cause::kRequest, background, std::move(tell)});
}

uint64_t Checkpointer::SaveForSignal() {
  const bool running = client_ && journal_.view().summary.phase == cluster::Phase::Running;
  if (config_.checkpoint_dir.empty() || !running) return 0;
  if (queue_.empty() || orders_.at(queue_.back()).cause != Cause::kSignal) {
    Add({config_.checkpoint_dir, Cause::kSignal});
  }
  return queue_.back();
}

bool Checkpointer::IsPending(uint64_t id) const { return std::ranges::count(queue_, id) > 0; }

bool Checkpointer::has_requests() const {
  return std::ranges::any_of(
      queue_, [this](uint64_t id) { return orders_.at(id).cause != Cause::kInterval; });
}

void Checkpointer::Add(Order order) {
  while (orders_.size() >= kKeptOrders && orders_.begin()->second.result)
    orders_.erase(orders_.begin());
  const uint64_t id = SaveNumber(journal_.view().summary.term, ++count_);
  orders_.emplace(id, std::move(order));
  queue_.push_back(id);
  if (queue_.size() == 1) StartNext();
}

void Checkpointer::StartNext() {
  const uint64_t id = queue_.front();
  Order& order = orders_.at(id);
  ++order.attempts;
  Save::Options options{
      .number = SaveNumber(journal_.view().summary.term, ++count_),
      .folder = order.folder,
      .requested = order.cause == Cause::kRequest,
      .captured =
          [id, &order] {
            fb::ConclusionT begun;
            begun.save = id;
            if (order.background) std::exchange(order.tell, {})(std::move(begun));
          },
      .after = [this](Duration wait, Task task) { save_timer_.After(wait, std::move(task)); },
      .ended = [this, id](const Result<std::string>& folder,
                          uint64_t reported_steps) { OnEnded(id, folder, reported_steps); }};
  std::make_shared<Save>(endpoint_, config_, *client_, journal_.state(), std::move(options))
      ->Start();
}

void Checkpointer::OnEnded(uint64_t id, const Result<std::string>& folder,
                           uint64_t reported_steps) {
  Order& order = orders_.at(id);
  // Workers that have gone on from the capture would get another step than they asked for.
  const bool repeatable = order.cause != Cause::kRequest || order.tell != nullptr;
  if (folder.status().code() == Code::kUnavailable && repeatable &&
      order.attempts < kSaveAttempts) {
    return StartNext();
  }
  order.result =
      cluster::ConclusionOf(folder.status().WithContext("cannot save to " + order.folder));
  order.result->heard = reported_steps;
  // A save that the job's end cuts short, as one on the interval may be, is no fault of its own.
  const bool cut_short = journal_.view().summary.phase == cluster::Phase::Ended;
  if (!folder.ok() && !cut_short) {
    endpoint_.world().log.Error("save_failed", {{"folder", order.folder},
                                                {"code", ToString(folder.status().code())},
                                                {"cause", folder.status().message()}});
  } else if (folder.ok() && !folder->empty()) {
    journal_.view().summary.last_checkpoint = order.result->checkpoint = *folder;
    journal_.AddEvent(EventKind::kCheckpoint, NodeId{}, *folder);
  }
  if (order.cause == Cause::kEnd) {
    scheduler_.End(!folder.ok()      ? order.result->error
                   : folder->empty() ? ""
                                     : "the model was saved to " + *folder);
  }
  if (order.tell) std::exchange(order.tell, {})(*order.result);
  ReleaseHeld(false);
  queue_.pop_front();
  if (!queue_.empty()) StartNext();
}

void Checkpointer::ReleaseHeld(bool all) {
  for (const auto& [call, id] : std::exchange(held_, {})) {
    const auto order = orders_.find(id);
    if (order == orders_.end()) {
      const Status lost(Code::kUnavailable, "the scheduler restarted during the save");
      journal_.Reply(call, wire::Pack(cluster::ConclusionOf(lost)));
    } else if (order->second.result) {
      journal_.Reply(call, wire::Pack(*order->second.result));
    } else if (all) {
      journal_.AskAgain(call, "the servers' disks");
    } else {
      held_.emplace_back(call, id);
    }
  }
}

}  // namespace gradwire::ps
