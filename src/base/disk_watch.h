#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>

#include "base/clock.h"
#include "base/log.h"
#include "base/mutex.h"

namespace gradwire {

// Logs disk_slow while a node's work on its disk is overdue. The thread that does the work is
// blocked and cannot log, so another thread calls Check. Safe on any thread.
class DiskWatch {
 public:
  DiskWatch(const Clock& clock, Logger& log, Duration heartbeat_timeout);

  // The work on `path` lasts for as long as the result lives.
  [[nodiscard]] std::shared_ptr<void> Begin(std::string path);
  // Call it about twice a second.
  void Check();

 private:
  struct Work {
    std::string path;
    Time began;
  };

  void End(uint64_t id);

  const Clock& clock_;
  Logger& log_;
  const Duration stuck_after_;
  const Duration slow_after_;

  Mutex mutex_;
  std::map<uint64_t, Work> works_ GW_GUARDED_BY(mutex_);  // By id, so the oldest is first.
  uint64_t last_id_ GW_GUARDED_BY(mutex_) = 0;
  Time last_end_ GW_GUARDED_BY(mutex_) = Time::min();
  // The value of last_id_ at the latest disk_slow, or 0 once all work up to that id has ended.
  uint64_t overdue_through_ GW_GUARDED_BY(mutex_) = 0;
  Time quiet_until_ GW_GUARDED_BY(mutex_) = Time::min();
};

}  // namespace gradwire
