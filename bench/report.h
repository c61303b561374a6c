#pragma once

#include <ostream>
#include <vector>

#include "bench/links.h"
#include "bench/options.h"
#include "bench/plan.h"

namespace gradwire::bench {

// Prints results as they come, as a table or as JSON lines, and keeps the chart up to date.
class Report {
 public:
  // Throws at once if the chart cannot be written. The plan only sizes the columns.
  Report(const std::vector<Comparison>& plan, const Options& options, std::ostream& out);

  void Add(const Comparison& comparison);
  void Add(const std::vector<Link>& links);

 private:
  void SaveChart() const;

  const Options& options_;
  std::ostream& out_;
  std::vector<size_t> widths_;
  std::vector<Comparison> comparisons_;
  std::vector<Link> links_;
};

}  // namespace gradwire::bench
