#include "scheduler/census.h"

#include <utility>

namespace gradwire::scheduler {

Census::Census(uint32_t partitions) {
  for (uint32_t partition = 0; partition < partitions; ++partition)
    all_partitions_ += TableTally::Of(partition);
}

void Census::OnReport(NodeId server, std::vector<TableTally> tables) {
  if (tables.empty() && !reports_.contains(server)) return;
  for (const TableTally& table : tables) {
    Total& total = totals_[table.counters.name];
    if (total.reports++ == 0) total.sum.counters.name = table.counters.name;
    total.sum += table;
  }
  for (const TableTally& earlier : std::exchange(reports_[server], std::move(tables))) {
    const auto total = totals_.find(earlier.counters.name);
    total->second.sum -= earlier;
    if (--total->second.reports == 0) totals_.erase(total);
  }
  if (reports_[server].empty()) reports_.erase(server);

  for (auto& [name, total] : totals_) {
    if (total.sum.partitions == all_partitions_) total.whole = total.sum;
  }
}

std::vector<TableTally> Census::Tables() const {
  std::vector<TableTally> tables;
  for (const auto& [name, total] : totals_) {
    if (total.whole) tables.push_back(*total.whole);
  }
  return tables;
}

}  // namespace gradwire::scheduler
