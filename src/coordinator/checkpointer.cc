#include "coordinator/checkpointer.h"

#include <algorithm>

#include "cluster/meeting_client.h"
#include "coordinator/save.h"
#include "server/capture_writer.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

constexpr int kSaveAttempts = 3;
// This many results are kept for workers that have not asked for them yet.
constexpr size_t kKeptSaves = 64;

}  // namespace

Checkpointer::Checkpointer(rpc::Endpoint& endpoint, const Config& config,
                           scheduler::Scheduler& scheduler, std::optional<Client>& client)
    : endpoint_(endpoint),
      config_(config),
      scheduler_(scheduler),
      journal_(scheduler.journal()),
      client_(client) {
  if (!config.checkpoint_dir.empty()) scheduler_.SaveBeforeEnding();
  scheduler_.Serve(rpc::Method::AwaitSave,
                   [this](const scheduler::Inquiry& inquiry, const fb::ItemT& item) {
                     held_.emplace_back(inquiry, item.number);
                     ReleaseHeld(false);
                   });
  scheduler_.Serve(rpc::Method::SaveForSignal,
                   [this](const scheduler::Inquiry& inquiry, const fb::ItemT&) {
                     journal_.Reply(inquiry, wire::Pack(fb::ItemT{.number = SaveForSignal()}));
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
      if (queue_.empty()) AddAutomatic(Cause::kInterval);
    });
  }
  if (phase == cluster::Phase::Saving && !std::exchange(ending_, true))
    automatic ? AddAutomatic(Cause::kEnd) : scheduler_.End({});
}

void Checkpointer::Request(std::string folder, bool background, bool incremental,
                           scheduler::Meetings::Conclude conclude) {
  Add({std::move(folder), Cause::kRequest, incremental, background, std::move(conclude)});
}

uint64_t Checkpointer::SaveForSignal() {
  const bool running = client_ && journal_.view().summary.phase == cluster::Phase::Running;
  if (config_.checkpoint_dir.empty() || !running) return 0;
  if (queue_.empty() || saves_.at(queue_.back()).cause != Cause::kSignal) {
    AddAutomatic(Cause::kSignal);
  }
  return queue_.back();
}

bool Checkpointer::IsPending(uint64_t id) const { return std::ranges::count(queue_, id) > 0; }

bool Checkpointer::has_requests() const {
  return std::ranges::any_of(
      queue_, [this](uint64_t id) { return saves_.at(id).cause != Cause::kInterval; });
}

void Checkpointer::Add(QueuedSave save) {
  while (saves_.size() >= kKeptSaves && saves_.begin()->second.result) saves_.erase(saves_.begin());
  const uint64_t id = SaveNumber(journal_.view().summary.term, ++count_);
  saves_.emplace(id, std::move(save));
  queue_.push_back(id);
  if (queue_.size() == 1) StartNext();
}

void Checkpointer::StartNext() {
  const uint64_t id = queue_.front();
  QueuedSave& save = saves_.at(id);
  ++save.attempts;
  Save::Options options{
      .number = SaveNumber(journal_.view().summary.term, ++count_),
      .folder = save.folder,
      .chains = chains_,
      .incremental = save.incremental,
      .requested = save.cause == Cause::kRequest,
      .captured =
          [id, &save] {
            if (save.background) std::exchange(save.conclude, {})({.save = id});
          },
      .after = [this](Duration wait, Task task) { save_timer_.After(wait, std::move(task)); },
      .ended = [this, id](const Result<std::string>& folder,
                          uint64_t reported_steps) { OnEnded(id, folder, reported_steps); }};
  scheduler_.HoldPrimaries(true);
  // Once the journal has committed, the client knows of every primary that has been chosen so far.
  journal_.WhenCommitted([this, options = std::move(options)] {
    std::make_shared<Save>(endpoint_, config_, *client_, journal_.state(), options)->Start();
  });
}

void Checkpointer::OnEnded(uint64_t id, const Result<std::string>& folder,
                           uint64_t reported_steps) {
  QueuedSave& save = saves_.at(id);
  // Workers that have gone on from the capture would get another step than they asked for.
  const bool repeatable = save.cause != Cause::kRequest || save.conclude != nullptr;
  if (folder.status().code() == Code::kUnavailable && repeatable && save.attempts < kSaveAttempts) {
    return StartNext();
  }
  save.result = cluster::ConclusionOf(folder.status().WithContext("cannot save to " + save.folder));
  save.result->heard = reported_steps;
  // The job's end may cut short a save on the interval, which is not worth an error in the log.
  const bool cut_short = journal_.view().summary.phase == cluster::Phase::Ended;
  if (!folder.ok() && !cut_short) {
    endpoint_.world().log.Error("save_failed", {{"folder", save.folder},
                                                {"code", ToString(folder.status().code())},
                                                {"cause", folder.status().message()}});
  } else if (folder.ok() && !folder->empty()) {
    journal_.view().summary.last_checkpoint = save.result->checkpoint = *folder;
    journal_.AddEvent(EventKind::kCheckpoint, NodeId{}, *folder);
  }
  if (save.cause == Cause::kEnd) {
    scheduler_.End(!folder.ok()      ? save.result->error
                   : folder->empty() ? ""
                                     : "the model was saved to " + *folder);
  }
  if (save.conclude) std::exchange(save.conclude, {})(*save.result);
  ReleaseHeld(false);
  queue_.pop_front();
  scheduler_.HoldPrimaries(false);
  if (!queue_.empty()) StartNext();
}

void Checkpointer::ReleaseHeld(bool all) {
  for (const auto& [inquiry, id] : std::exchange(held_, {})) {
    const auto save = saves_.find(id);
    if (save == saves_.end()) {
      const Status lost(Code::kUnavailable, "the scheduler restarted during the save");
      journal_.Reply(inquiry, wire::Pack(cluster::ConclusionOf(lost)));
    } else if (save->second.result) {
      journal_.Reply(inquiry, wire::Pack(*save->second.result));
    } else if (all) {
      journal_.AskAgain(inquiry, "the servers' disks");
    } else {
      held_.emplace_back(inquiry, id);
    }
  }
}

}  // namespace gradwire::ps
