#pragma once

#include <map>
#include <string>
#include <vector>

#include "gradwire/cluster.h"

namespace gradwire::scheduler {

// Adds up what the servers report of each table. Admissions and evictions only grow while a table
// exists, although the servers that counted them come and go.
class Census {
 public:
  // A server that has gone reports no tables.
  void OnReport(NodeId server, std::vector<TableCounters> tables);
  // By name.
  std::vector<TableCounters> Tables() const;

 private:
  struct Total {
    TableCounters counters;
    int servers = 0;  // How many report the table.
  };

  std::map<NodeId, std::map<std::string, TableCounters>> reports_;
  std::map<std::string, Total> totals_;
};

}  // namespace gradwire::scheduler
