// A job's status for programs: what `status --json` and the HTTP endpoints share.
#pragma once

#include <array>
#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "gradwire/cluster.h"

namespace gradwire::cli {

template <typename Owner>
struct CounterInfo {
  std::string_view key;     // In JSON.
  std::string_view metric;  // For Prometheus, to which _total means that it only grows.
  uint64_t Owner::* member;
  std::string_view help;
};

inline constexpr auto kCounters = std::to_array<CounterInfo<Counters>>({
    {"requests_sent", "requests_sent_total", &Counters::requests_sent,
     "Requests sent, with retries"},
    {"requests_received", "requests_received_total", &Counters::requests_received,
     "Requests received"},
    {"bytes_sent", "sent_bytes_total", &Counters::bytes_sent, "Bytes sent"},
    {"bytes_received", "received_bytes_total", &Counters::bytes_received, "Bytes received"},
    {"dropped_messages", "dropped_messages_total", &Counters::dropped_messages,
     "Messages that were malformed or from another job"},
    {"retries", "retries_total", &Counters::retries, "Retries of table calls"},
    {"pending_calls", "pending_calls", &Counters::pending_calls, "Requests that await a reply"},
    {"step", "step", &Counters::step, "Steps that a worker has ended"},
    {"rows", "rows", &Counters::rows, "Rows on a server, with backups"},
    {"table_bytes", "table_bytes", &Counters::table_bytes, "Memory of a server's tables"},
    {"resident_bytes", "resident_bytes", &Counters::resident_bytes, "Memory of the node's process"},
});

// No metric here may have the name of one in kCounters.
inline constexpr auto kTableCounters = std::to_array<CounterInfo<TableCounters>>({
    {"rows", "table_rows", &TableCounters::rows, "Rows of a table"},
    {"bytes", "table_size_bytes", &TableCounters::bytes, "Memory of one copy of a table"},
    {"admissions", "table_admissions_total", &TableCounters::admissions,
     "Rows that writes have created"},
    {"evictions", "table_evictions_total", &TableCounters::evictions,
     "Rows that a cap or expiry has erased"},
});

// `state`, `failure` and `last_checkpoint`.
nlohmann::json StateJson(const JobStatus& status);
nlohmann::json NodesJson(const JobStatus& status);
nlohmann::json TablesJson(const JobStatus& status);

}  // namespace gradwire::cli
