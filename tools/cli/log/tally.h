#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cli/log/log_folder.h"

namespace gradwire::logs {

// Percentiles to within 1%, in constant memory.
class Histogram {
 public:
  void Add(Micros length);
  uint64_t count() const { return count_; }
  Micros Percentile(int percent) const;

 private:
  std::vector<uint64_t> buckets_;
  uint64_t count_ = 0;
  Micros most_ = 0;
};

// The sums behind `gradwire log stats`.
struct Tally {
  struct Link {
    uint64_t requests = 0;
    uint64_t bytes_out = 0;
    uint64_t bytes_back = 0;
  };
  struct Load {
    uint64_t requests = 0;
    uint64_t bytes = 0;
    uint64_t rows = 0;
  };
  struct Node {
    std::map<std::string, Link, ByNode> links;  // By whom it calls.
    Load logged;                                // From the requests that it logged.
    Load total;                                 // From its last `totals`.
    bool has_total = false;
    int64_t step = 0;
    uint64_t steps_last = 0;  // How many steps it was the last to end,
    Micros delay = 0;         // and by how much in all.
    uint64_t long_waits = 0;  // Lines in which others wait for it.
  };

  static Result<Tally> Of(const LogFolder& folder);

  std::map<std::string, Histogram, std::less<>> latencies;  // By the kind of call.
  std::map<std::string, Node, ByNode> nodes;
  uint64_t steps_compared = 0;
};

}  // namespace gradwire::logs
