#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/mutex.h"
#include "gradwire/cluster.h"

namespace gradwire {

// What a server's lanes have counted of each table, as its primaries. Any thread may call.
class TableStats {
 public:
  void Set(int lane, std::vector<TableCounters> tables);
  // This changes whenever the result of Read does.
  uint64_t version() const;
  // The sums over all lanes, by name.
  std::vector<TableCounters> Read() const;

 private:
  mutable Mutex mutex_;
  std::map<int, std::vector<TableCounters>> by_lane_ GW_GUARDED_BY(mutex_);
  uint64_t version_ GW_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire
