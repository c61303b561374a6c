#include "base/table_stats.h"

#include <ranges>
#include <string_view>

namespace gradwire {

void TableStats::Set(int lane, std::vector<TableCounters> tables) {
  const MutexLock lock(mutex_);
  if (by_lane_[lane] == tables) return;
  by_lane_[lane] = std::move(tables);
  ++version_;
}

uint64_t TableStats::version() const {
  const MutexLock lock(mutex_);
  return version_;
}

std::vector<TableCounters> TableStats::Read() const {
  const MutexLock lock(mutex_);
  std::map<std::string_view, TableCounters> sums;
  for (const TableCounters& table : by_lane_ | std::views::values | std::views::join) {
    TableCounters& sum = sums.try_emplace(table.name, TableCounters{table.name}).first->second;
    sum.rows += table.rows;
    sum.bytes += table.bytes;
    sum.admissions += table.admissions;
    sum.evictions += table.evictions;
  }
  const auto values = sums | std::views::values;
  return {values.begin(), values.end()};
}

}  // namespace gradwire
