#include "base/table_stats.h"

#include <array>
#include <ranges>
#include <string_view>

namespace gradwire {
namespace {

constexpr std::array kCounts = {&TableCounters::rows, &TableCounters::bytes,
                                &TableCounters::admissions, &TableCounters::evictions};

}  // namespace

TableTally& TableTally::operator+=(const TableTally& other) {
  for (const auto count : kCounts) counters.*count += other.counters.*count;
  partitions += other.partitions;
  return *this;
}

TableTally& TableTally::operator-=(const TableTally& other) {
  for (const auto count : kCounts) counters.*count -= other.counters.*count;
  partitions -= other.partitions;
  return *this;
}

void TableStats::Set(int lane, std::vector<TableTally> tables) {
  const MutexLock lock(mutex_);
  if (by_lane_[lane] == tables) return;
  by_lane_[lane] = std::move(tables);
  ++version_;
}

uint64_t TableStats::version() const {
  const MutexLock lock(mutex_);
  return version_;
}

std::vector<TableTally> TableStats::Read() const {
  const MutexLock lock(mutex_);
  std::map<std::string_view, TableTally> sums;
  for (const TableTally& table : by_lane_ | std::views::values | std::views::join) {
    const auto [sum, first] = sums.try_emplace(table.counters.name, table);
    if (!first) sum->second += table;
  }
  const auto values = sums | std::views::values;
  return {values.begin(), values.end()};
}

}  // namespace gradwire
