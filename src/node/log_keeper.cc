#include "node/log_keeper.h"

#include <algorithm>
#include <atomic>
#include <csignal>

namespace gradwire {
namespace {

// A signal belongs to the whole process, so this one count is shared by all of its nodes.
std::atomic<uint32_t> dump_signals = 0;

}  // namespace

void DumpRecentMessagesOnSigusr1() {
  struct sigaction action{};
  action.sa_handler = [](int) { ++dump_signals; };
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGUSR1, &action, nullptr);
}

namespace internal {

LogKeeper::LogKeeper(rpc::Endpoint& control, std::vector<const rpc::Tracer*> tracers)
    : world_(control.world()),
      tracers_(std::move(tracers)),
      vitals_(world_, control.self().id.role),
      began_(world_.clock.Now()),
      totals_due_(began_ + std::chrono::minutes(1)),
      signals_seen_(dump_signals),
      timer_(control.loop()) {
  timer_.Every(Vitals::kCheckInterval, [this] { Tick(); });
}

void LogKeeper::OnMembership(const cluster::Membership& membership) {
  const fb::SummaryT& summary = membership.view.summary;
  if (summary.log_sample > 0 && world_.log.SetVerbosity(summary.verbosity, summary.log_sample)) {
    world_.log.Info("level", {{"verbosity", summary.verbosity}, {"sample", summary.log_sample}});
  }
  // Dumps that were ordered before this node joined are not for it.
  if (dumps_seen_.value_or(summary.dumps) < summary.dumps) Dump(LogLevel::kDebug, "request");
  dumps_seen_ = summary.dumps;

  if (!membership.end) return;
  timer_.Cancel();
  vitals_.Check();
  world_.log.FlushRepeats(kNever);
  LogTotals();
  // The dump is logged as information, so that it does not bury the error on standard error.
  if (!membership.end->ok()) Dump(LogLevel::kInfo, "failure");
}

void LogKeeper::Tick() {
  const Time now = world_.clock.Now();
  vitals_.Check();
  world_.log.FlushRepeats(now);
  const uint32_t signals = dump_signals;
  if (std::exchange(signals_seen_, signals) != signals) Dump(LogLevel::kDebug, "signal");
  if (now < totals_due_) return;
  totals_due_ = now + std::min<Duration>(now - began_, std::chrono::hours(4));
  LogTotals();
}

void LogKeeper::LogTotals() {
  const Counters counters = world_.stats.Read();
  world_.log.Info("totals", {{"step", counters.step},
                             {"requests_sent", counters.requests_sent},
                             {"requests_received", counters.requests_received},
                             {"bytes_sent", counters.bytes_sent},
                             {"bytes_received", counters.bytes_received},
                             {"retries", counters.retries},
                             {"rows", counters.rows},
                             {"table_bytes", counters.table_bytes},
                             {"resident_bytes", counters.resident_bytes}});
}

void LogKeeper::Dump(LogLevel level, std::string_view reason) {
  std::vector<rpc::Tracer::Record> records;
  for (const rpc::Tracer* tracer : tracers_) {
    std::ranges::copy(tracer->Recent(), std::back_inserter(records));
  }
  std::ranges::stable_sort(records, {}, &rpc::Tracer::Record::time);
  world_.log.Write(level, "dump", Fields{{"reason", reason}, {"messages", records.size()}});
  for (const rpc::Tracer::Record& record : records) {
    world_.log.Write(level, "recent",
                     Fields{{"hop", ToString(record.hop)},
                            {"request", record.trace},
                            {"peer", record.peer.ToString()},
                            {"method", rpc::ToString(record.method)},
                            {"bytes", record.bytes},
                            {"code", ToString(record.code)},
                            {"age_us", Microseconds(world_.clock.Now() - record.time)}});
  }
}

}  // namespace internal
}  // namespace gradwire
