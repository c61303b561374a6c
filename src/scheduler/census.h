#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/table_stats.h"

namespace gradwire::scheduler {

// Adds up what the servers report of each table. While a partition changes hands, two servers may
// report it, or none. So a table's figures change only when the reports hold each partition once.
class Census {
 public:
  explicit Census(uint32_t partitions);

  // A server that has gone reports no tables.
  void OnReport(NodeId server, std::vector<TableTally> tables);
  // By name.
  std::vector<TableTally> Tables() const;

 private:
  struct Total {
    TableTally sum;
    std::optional<TableTally> whole;  // The latest sum that had each partition once.
    int reports = 0;
  };

  uint64_t all_partitions_ = 0;  // What TableTally::partitions is for a whole table.
  std::map<NodeId, std::vector<TableTally>> reports_;
  std::map<std::string, Total> totals_;
};

}  // namespace gradwire::scheduler
