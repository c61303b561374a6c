#include "base/disk_watch.h"

#include <algorithm>

namespace gradwire {

// A scheduler's disk is reported well before its nodes can miss their heartbeats' answers.
DiskWatch::DiskWatch(const Clock& clock, Logger& log, Duration heartbeat_timeout)
    : clock_(clock),
      log_(log),
      stuck_after_(heartbeat_timeout),
      slow_after_(
          std::clamp<Duration>(heartbeat_timeout / 4, std::chrono::seconds(1), LongWait::kLong)) {}

std::shared_ptr<void> DiskWatch::Begin(std::string path) {
  const MutexLock lock(mutex_);
  works_[++last_id_] = {std::move(path), clock_.Now()};
  return {nullptr, [this, id = last_id_](void*) { End(id); }};
}

void DiskWatch::End(uint64_t id) {
  const MutexLock lock(mutex_);
  works_.erase(id);
  last_end_ = clock_.Now();
  if (overdue_through_ == 0 || (!works_.empty() && works_.begin()->first <= overdue_through_))
    return;
  overdue_through_ = 0;
  quiet_until_ = Time::min();
  log_.Info("disk_done");
}

void DiskWatch::Check() {
  const MutexLock lock(mutex_);
  if (works_.empty()) return;
  const Work& oldest = works_.begin()->second;
  const Time now = clock_.Now();
  const Duration waited = now - oldest.began;
  if (waited < slow_after_ || now < quiet_until_) return;
  overdue_through_ = last_id_;
  // A large save queues its files together, and so takes long on a good disk too.
  const Time stuck_at = Later(std::max(oldest.began, last_end_), stuck_after_);
  const bool stuck = now >= stuck_at;
  quiet_until_ = now + std::min<Duration>(waited, std::chrono::minutes(1));
  if (!stuck) quiet_until_ = std::min(quiet_until_, stuck_at);
  const std::vector<Field> fields = {
      {"path", oldest.path}, {"waited", waited}, {"stuck", stuck ? "true" : "false"}};
  log_.Write(stuck ? LogLevel::kWarning : LogLevel::kInfo, "disk_slow", fields);
}

}  // namespace gradwire
