#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "base/hash.h"
#include "base/mutex.h"
#include "gradwire/cluster.h"

namespace gradwire {

// A table's counts in some of its partitions.
struct TableTally {
  static uint64_t Of(uint32_t partition) { return Mix(uint64_t{partition} + 1); }
  friend bool operator==(const TableTally&, const TableTally&) = default;
  // These two leave the name alone.
  TableTally& operator+=(const TableTally& other);
  TableTally& operator-=(const TableTally& other);

  TableCounters counters;
  uint64_t partitions =
      0;  // The sum of Of() over those partitions, which tells one set from another.
};

// What a server's lanes have counted of each table, as its primaries. Any thread may call.
class TableStats {
 public:
  void Set(int lane, std::vector<TableTally> tables);
  // This changes whenever the result of Read does.
  uint64_t version() const;
  // The sums over all lanes, by name.
  std::vector<TableTally> Read() const;

 private:
  mutable Mutex mutex_;
  std::map<int, std::vector<TableTally>> by_lane_ GW_GUARDED_BY(mutex_);
  uint64_t version_ GW_GUARDED_BY(mutex_) = 0;
};

}  // namespace gradwire
