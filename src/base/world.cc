#include "base/world.h"

namespace gradwire {

Counters Stats::Read() const {
  const auto sum = [this](LoopCounter Traffic::* counter) {
    uint64_t total = 0;
    for (const Traffic& loop : traffic) total += (loop.*counter).value();
    return total;
  };
  return {sum(&Traffic::requests_sent),
          sum(&Traffic::requests_received),
          sum(&Traffic::bytes_sent),
          sum(&Traffic::bytes_received),
          dropped_messages.value(),
          retries.value(),
          sum(&Traffic::pending_calls),
          step.value(),
          rows.value(),
          table_bytes.value(),
          resident_bytes.value()};
}

}  // namespace gradwire
