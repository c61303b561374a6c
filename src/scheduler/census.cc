#include "scheduler/census.h"

#include <utility>

namespace gradwire::scheduler {
namespace {

// A count that has fallen has begun again, since its table was dropped and opened anew.
uint64_t Gain(uint64_t before, uint64_t after) { return after >= before ? after - before : after; }

}  // namespace

void Census::OnReport(NodeId server, std::vector<TableCounters> tables) {
  std::map<std::string, TableCounters>& report = reports_[server];
  const std::map<std::string, TableCounters> earlier = std::exchange(report, {});
  for (TableCounters& table : tables) report[table.name] = std::move(table);

  for (const auto& [name, now] : report) {
    const TableCounters before = earlier.contains(name) ? earlier.at(name) : TableCounters();
    auto& [total, servers] = totals_.try_emplace(name, Total{{name}}).first->second;
    ++servers;
    total.rows += now.rows;
    total.bytes += now.bytes;
    total.admissions += Gain(before.admissions, now.admissions);
    total.evictions += Gain(before.evictions, now.evictions);
  }
  for (const auto& [name, before] : earlier) {
    auto& [total, servers] = totals_.at(name);
    total.rows -= before.rows;
    total.bytes -= before.bytes;
    if (--servers == 0) totals_.erase(name);
  }
  if (report.empty()) reports_.erase(server);
}

std::vector<TableCounters> Census::Tables() const {
  std::vector<TableCounters> tables;
  tables.reserve(totals_.size());
  for (const auto& [name, total] : totals_) tables.push_back(total.counters);
  return tables;
}

}  // namespace gradwire::scheduler
