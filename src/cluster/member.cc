#include "cluster/member.h"

#include <algorithm>

#include "wire/codec.h"

namespace gradwire::cluster {

using std::chrono::milliseconds;
using std::chrono::seconds;

Member::Member(rpc::Endpoint& endpoint, const Config& config, const Address& scheduler,
               MemberRecord self, MembershipListener listener, std::string mark)
    : endpoint_(endpoint),
      config_(config),
      listener_(std::move(listener)),
      client_(endpoint, scheduler, config.heartbeat_timeout) {
  self.node = wire::PackNode({config.role, config.rank.value_or(0)});
  self.node_id = config.node_id;
  membership_.self = self;
  fb::RegistrationT registration;
  registration.member = std::make_unique<MemberRecord>(std::move(self));
  registration.any_rank = !config.rank;
  registration.layout = std::make_unique<Layout>(LayoutOf(config));
  registration.launch = config.launch;
  registration.mark = std::move(mark);
  client_.Ask({rpc::Method::Register, wire::Pack(registration), "start", "", config.start_timeout},
              [this](const Result<Buffer>& reply) { OnRegistered(reply); });
}

void Member::OnRegistered(const Result<Buffer>& reply) {
  if (quitting_) return;
  const auto welcome = reply.ok() ? wire::Unpack<fb::WelcomeT>(reply->text()) : reply.status();
  if (!welcome.ok()) return End(welcome.status());
  if (!welcome->member) return End({Code::kInternal, "the scheduler's welcome is malformed"});
  registered_ = true;
  scheduler_recovers_ = welcome->recoverable;
  membership_.self = *welcome->member;
  const NodeId id = wire::UnpackNode(membership_.self.node);
  endpoint_.SetId(id);
  log_.Rename(id.ToString());
  log_.Info("registered", {{"generation", membership_.self.generation},
                           {"address", InboxOf(membership_.self).address.ToString()}});
  heard_ = endpoint_.loop().Now();
  wait_.emplace(log_, "start", "", began_);
  wait_->ExpectSlowStart(config_.start_timeout);
  start_timer_.Every(std::min<Duration>(seconds(1), config_.start_timeout / 10),
                     [this] { CheckStart(); });
  SendHeartbeat();
}

void Member::CheckStart() {
  const std::string& missing = membership_.view.summary.waits_for;
  const std::string whom = missing.empty() ? "scheduler" : missing;
  if (endpoint_.loop().Now() - began_ < config_.start_timeout) {
    return wait_->StillWaitingFor(whom, seconds(5));
  }
  log_.GaveUp("start", "", whom, config_.start_timeout);
  Quit(Fail(Code::kDeadlineExceeded, "the job did not start within ",
            FormatDuration(config_.start_timeout), "; missing: ", whom));
}

void Member::Follow(const NodeSet& members) {
  const bool asking = !wanted_.empty();
  wanted_.Add(members);
  wanted_ = membership_.view.Lacking(std::move(wanted_));
  // Replace the heartbeat that the scheduler holds. One that is already asking returns at once.
  if (!asking && !wanted_.empty() && registered_ && !quitting_ && !retry_timer_.pending()) {
    SendHeartbeat();
  }
}

void Member::SendHeartbeat() {
  fb::HeartbeatT heartbeat;
  heartbeat.version = membership_.view.summary.version;
  const Stats& stats = endpoint_.world().stats;
  heartbeat.counters = PackCounters(stats.Read());
  // A scheduler that has restarted has a new term, and has forgotten the tables.
  const std::pair tables(stats.tables.version(), membership_.view.summary.term);
  heartbeat.has_tables = config_.role == Role::kServer && tables != tables_reported_;
  if (heartbeat.has_tables) heartbeat.tables = PackTables(stats.tables.Read());
  if (stats.blocked_threads.value() > 0)
    heartbeat.blocked_by = static_cast<int>(stats.blocker.value()) - 1;
  heartbeat.waiting_for = log_.waiting_for();
  const NodeSet& followed = membership_.view.followed;
  std::ranges::transform(followed.nodes, std::back_inserter(heartbeat.follows), wire::PackNode);
  heartbeat.follows_all = followed.everyone;
  std::ranges::transform(wanted_.nodes, std::back_inserter(heartbeat.adds), wire::PackNode);
  heartbeat.adds_all = wanted_.everyone;
  heartbeat_ = {endpoint_,
                client_.scheduler(),
                {rpc::Method::Heartbeat, client_.Head(), wire::Pack(heartbeat)},
                3 * HeartbeatInterval(config_.heartbeat_timeout),
                [this, tables, sent_at = endpoint_.world().clock.Wall(),
                 added = wanted_](const Result<rpc::Message>& reply) {
                  if (reply.ok()) tables_reported_ = tables;
                  OnHeartbeat(sent_at, added, reply);
                }};
}

void Member::OnHeartbeat(Duration sent_at, const NodeSet& added,
                         const Result<rpc::Message>& reply) {
  if (reply.status().code() == Code::kAborted) {
    return End({Code::kAborted, std::string(reply.status().message())});
  }
  const auto body =
      reply.ok() ? wire::Unpack<fb::HeartbeatReplyT>(reply->payload.text()) : reply.status();
  if (!body.ok()) return OnSilence(body.status());
  heard_ = endpoint_.loop().Now();
  MeasureClock(sent_at, *body);

  bool changed = std::exchange(membership_.scheduler_away, false);
  if (changed) log_.Info("scheduler_back");
  View& view = membership_.view;
  if (body->changes && body->changes->summary &&
      (body->changes->summary->version > view.summary.version || !added.empty())) {
    View next = view;
    if (const Status applied = next.Apply(*body->changes); !applied.ok()) return Quit(applied);
    view = std::move(next);
    view.followed.Add(added);
    wanted_ = view.Lacking(std::move(wanted_));
    // Events from before this node registered are not reported to it.
    std::erase_if(view.events,
                  [this](const auto& e) { return e.version < membership_.self.version; });
    changed = true;
  }
  if (membership_.started()) {
    if (start_timer_.pending()) log_.Info("started");
    start_timer_.Cancel();
    wait_.reset();
  }
  if (changed) Publish();

  const MemberRecord* self = view.Find(endpoint_.self().id);
  const bool worker = config_.role == Role::kWorker;
  if (view.summary.phase == Phase::Ended || (view.summary.phase == Phase::Saving && worker)) {
    return Quit(view.Failure());
  }
  if (self != nullptr && LeftFreely(*self)) return Quit({});
  SendHeartbeat();
}

void Member::OnSilence(const Status& cause) {
  const Duration silent = endpoint_.loop().Now() - heard_;
  const std::string where = "the scheduler at " + client_.scheduler().address.ToString();
  if (silent >= config_.lost_timeout + config_.heartbeat_timeout) {
    return End(Fail(Code::kAborted, where, " has not answered for ", FormatDuration(silent)));
  }
  if (silent >= config_.heartbeat_timeout) SuspectScheduler("silent");
  if (membership_.scheduler_away && wait_) wait_->StillWaitingFor("scheduler");

  retry_timer_.After(milliseconds(100), [this] { SendHeartbeat(); });
  endpoint_.loop().transport().Probe(
      client_.scheduler().address, [this, where, heard = heard_](net::Reach reach) {
        if (reach != net::Reach::kRefused || quitting_ || heard != heard_) return;
        SuspectScheduler("died");
        if (!scheduler_recovers_) End(Fail(Code::kAborted, where, " has died"));
      });
  if (cause.code() == Code::kDeadlineExceeded) endpoint_.DisconnectSilent(client_.scheduler());
}

void Member::SuspectScheduler(std::string_view cause) {
  if (std::exchange(membership_.scheduler_away, true)) return;
  log_.Warn("scheduler_lost", {{"cause", cause}});
  if (!wait_) wait_.emplace(log_, "scheduler", "", heard_);
  membership_.view.events.emplace_back().kind = static_cast<uint8_t>(EventKind::kSchedulerTimeout);
  Publish();
}

// Estimates the offset as NTP does. It is logged again only if it is much sharper or has drifted.
void Member::MeasureClock(Duration sent_at, const fb::HeartbeatReplyT& reply) {
  using Seconds = std::chrono::duration<double>;
  const auto out = Seconds(Duration(reply.received_at)) - Seconds(sent_at);
  const auto back = Seconds(endpoint_.world().clock.Wall()) - Seconds(Duration(reply.answered_at));
  const auto margin = (out + back) / 2;
  // If the clocks may agree, assume that they do. A guess could put a reply before its request.
  const auto offset = out.count() >= 0 && back.count() >= 0 ? margin * 0 : (out - back) / 2;
  if (std::chrono::abs(offset) > std::chrono::years(100)) return;
  if (clock_offset_) {
    const auto change = std::chrono::abs(offset - *clock_offset_);
    const bool sharper = margin < clock_margin_ / 2 && change > margin;
    if (!sharper && change <= 2 * margin + milliseconds(1)) return;
  }
  clock_margin_ = std::chrono::abs(margin);
  clock_offset_ = std::chrono::duration_cast<Duration>(offset);
  log_.Info("clock", {{"offset_us", clock_offset_->count() / 1000}});
}

void Member::Quit(const Status& outcome) {
  if (!registered_) return End(outcome);
  if (std::exchange(quitting_, true)) return;
  start_timer_.Cancel();
  retry_timer_.Cancel();
  const fb::ItemT reason{.name = std::string(outcome.message())};
  heartbeat_ = {endpoint_,
                client_.scheduler(),
                {rpc::Method::Goodbye, client_.Head(), wire::Pack(reason)},
                HeartbeatInterval(config_.heartbeat_timeout),
                [this, outcome](const Result<rpc::Message>&) { End(outcome); }};
}

void Member::End(const Status& outcome) {
  if (membership_.end) return;
  quitting_ = true;
  membership_.end = outcome;
  start_timer_.Cancel();
  retry_timer_.Cancel();
  heartbeat_ = {};
  if (outcome.ok()) {
    log_.Info("node_end");
  } else {
    log_.Error("node_failed", {{"code", ToString(outcome.code())}, {"cause", outcome.message()}});
  }
  wait_.reset();
  client_.Close(EndCause(outcome));
  Publish();
}

void Member::Publish() {
  listener_(std::make_shared<const Membership>(membership_));
  membership_.view.events.clear();
}

}  // namespace gradwire::cluster
