#pragma once

#include <ostream>
#include <string>
#include <vector>

#include "bench/trial.h"

namespace gradwire::bench {

// The repeats of one workload on one system.
struct Series {
  std::string workload;
  std::string unit;
  std::string system;
  std::string transport;
  int replicas = 1;
  std::vector<Figures> repeats;
};

// Each prints the medians of one workload's series, with their ratios to the baseline's and to the
// same system's with one copy, where those are among them.
void PrintJsonLines(const std::vector<Series>& all, std::ostream& out);
void PrintTableRows(const std::vector<Series>& all, std::ostream& out);

void PrintTableHeading(std::ostream& out);

}  // namespace gradwire::bench
