#include "ps/checkpointer.h"

#include "ps/capture_writer.h"
#include "ps/save.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

constexpr int kSaveAttempts = 3;
// Results are kept for workers that have not asked for them yet.
constexpr size_t kKeptOrders = 64;

}  // namespace

Checkpointer::Checkpointer(rpc::Endpoint& endpoint, const Config& config,
                           scheduler::Scheduler& scheduler)
    : endpoint_(endpoint),
      config_(config),
      scheduler_(scheduler),
      journal_(scheduler.journal()),
      held_timer_(endpoint.loop()),
      interval_timer_(endpoint.loop()) {
  if (!config.checkpoint_dir.empty()) scheduler_.SaveBeforeEnding();
  scheduler_.Serve(
      rpc::Method::BeginSave, [this](const scheduler::Call& call, const fb::ItemT& item) {
        if (journal_.view().placements.empty()) {
          return journal_.Reply(call, Status(Code::kFailedPrecondition, "the job has no servers"));
        }
        fb::SaveProgressT progress;
        progress.save = Add(item.name, Cause::kRequest);
        journal_.Answer(call, wire::Pack(progress));
      });
  scheduler_.Serve<fb::SaveProgressT>(rpc::Method::AwaitSave,
                                      [this](const auto& call, const auto& wanted) {
                                        held_.emplace_back(call, wanted);
                                        ReleaseHeld(false);
                                      });
  held_timer_.Every(cluster::HeartbeatInterval(config.heartbeat_timeout),
                    [this] { ReleaseHeld(true); });
}

void Checkpointer::OnOutlook(const std::shared_ptr<const cluster::Outlook>& outlook) {
  const cluster::View& view = outlook->view;
  if (view.placements.empty()) return;
  if (client_) {
    client_->OnOutlook(outlook);
  } else {
    client_.emplace(endpoint_, config_, kSchedulerWriter, view.summary.term, outlook);
    if (!queue_.empty()) StartNext();
    if (!config_.checkpoint_dir.empty() && config_.checkpoint_interval > Duration::zero()) {
      interval_timer_.Every(config_.checkpoint_interval, [this] {
        if (queue_.empty()) Add(config_.checkpoint_dir, Cause::kInterval);
      });
    }
  }
  if (view.summary.phase > cluster::Phase::Running) interval_timer_.Cancel();
  if (view.summary.phase == cluster::Phase::Ended)
    client_->Close(cluster::EndCause(view.Failure()));
  if (view.summary.phase == cluster::Phase::Saving && !std::exchange(ending_, true)) {
    if (config_.checkpoint_dir.empty()) return scheduler_.End({});
    Add(config_.checkpoint_dir, Cause::kEnd);
  }
}

uint64_t Checkpointer::Add(std::string folder, Cause cause) {
  while (orders_.size() >= kKeptOrders && orders_.begin()->second.result)
    orders_.erase(orders_.begin());
  const uint64_t id = SaveNumber(journal_.view().summary.term, ++count_);
  orders_.emplace(id, Order{std::move(folder), cause});
  queue_.push_back(id);
  if (queue_.size() == 1 && client_) StartNext();
  return id;
}

void Checkpointer::StartNext() {
  const uint64_t id = queue_.front();
  Order& order = orders_.at(id);
  ++order.attempts;
  Save::Options options{
      .number = SaveNumber(journal_.view().summary.term, ++count_),
      .folder = order.folder,
      .only_if_trained = order.cause != Cause::kRequest,
      .captured =
          [this, &order] {
            order.captured = true;
            ReleaseHeld(false);
          },
      .ended = [this, id](const Result<std::string>& folder) { OnEnded(id, folder); }};
  std::make_shared<Save>(endpoint_, config_, *client_, journal_.view().layout, std::move(options))
      ->Start();
}

void Checkpointer::OnEnded(uint64_t id, const Result<std::string>& folder) {
  Order& order = orders_.at(id);
  // Workers that have gone on from the capture would get another step than they asked for.
  const bool repeatable = order.cause != Cause::kRequest || !order.captured;
  if (folder.status().code() == Code::kUnavailable && repeatable &&
      order.attempts < kSaveAttempts) {
    return StartNext();
  }
  order.result = folder.status().WithContext("cannot save to " + order.folder);
  if (!folder.ok()) {
    endpoint_.world().log.Error("save_failed", {{"folder", order.folder},
                                                {"code", ToString(folder.status().code())},
                                                {"cause", folder.status().message()}});
  } else if (!folder->empty()) {
    journal_.view().summary.last_checkpoint = *folder;
    journal_.AddEvent(EventKind::kCheckpoint, NodeId{}, *folder);
  }
  if (order.cause == Cause::kEnd) {
    scheduler_.End(!folder.ok()      ? std::string(order.result->message())
                   : folder->empty() ? ""
                                     : "the model was saved to " + *folder);
  }
  ReleaseHeld(false);
  queue_.pop_front();
  if (!queue_.empty()) StartNext();
}

void Checkpointer::ReleaseHeld(bool all) {
  for (auto& [call, progress] : std::exchange(held_, {})) {
    const auto order = orders_.find(progress.save);
    const bool known = order != orders_.end();
    if (!known || order->second.result || (order->second.captured && !progress.committed)) {
      const Status result =
          known ? order->second.result.value_or(Status())
                : Status(Code::kUnavailable, "the scheduler restarted during the save");
      progress.code = static_cast<uint8_t>(result.code());
      progress.error = result.message();
      journal_.Reply(call, wire::Pack(progress));
    } else if (all) {
      journal_.AskAgain(call, "the servers' disks");
    } else {
      held_.emplace_back(call, progress);
    }
  }
}

}  // namespace gradwire::ps
