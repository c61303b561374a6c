#include <algorithm>
#include <iomanip>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cli/log/reports.h"
#include "cli/log/tally.h"
#include "cli/output.h"

namespace gradwire::logs {
namespace {

// One table of the report, for people or as JSON. A key that ends in _us holds a length of time.
struct Section {
  std::string key;
  std::string title;
  std::vector<std::string> columns;
  std::vector<nlohmann::json> rows;

  nlohmann::json Json() const {
    nlohmann::json objects = nlohmann::json::array();
    for (const nlohmann::json& row : rows) {
      nlohmann::json& object = objects.emplace_back();
      for (size_t i = 0; i < columns.size(); ++i) object[columns[i]] = row[i];
    }
    return objects;
  }

  std::string Text() const {
    std::vector<cli::Row> lines(rows.size() + 1);
    for (size_t i = 0; i < columns.size(); ++i) {
      const bool length = columns[i].ends_with("_us");
      std::string& heading =
          lines[0].emplace_back(columns[i], 0, columns[i].size() - (length ? 3 : 0));
      for (char& c : heading) c = c == '_' ? ' ' : static_cast<char>(std::toupper(c));
      for (size_t row = 0; row < rows.size(); ++row) {
        const nlohmann::json& cell = rows[row][i];
        lines[row + 1].push_back(length             ? FormatLength(cell.get<Micros>())
                                 : cell.is_string() ? cell.get<std::string>()
                                                    : cell.dump());
      }
    }
    return title + "\n" + cli::Columns(std::move(lines)) + "\n";
  }
};

Section Latency(const Tally& tally) {
  Section section{"latency",
                  "Latency of the calls that succeeded",
                  {"call", "count", "p50_us", "p90_us", "p99_us", "max_us"}};
  for (const auto& [call, times] : tally.latencies) {
    section.rows.push_back({call, times.count(), times.Percentile(50), times.Percentile(90),
                            times.Percentile(99), times.Percentile(100)});
  }
  return section;
}

Section Traffic(const Tally& tally) {
  Section section{"traffic",
                  "Traffic, of the requests that were logged",
                  {"from", "to", "requests", "bytes_out", "bytes_back"}};
  for (const auto& [from, node] : tally.nodes) {
    for (const auto& [to, link] : node.links) {
      section.rows.push_back({from, to, link.requests, link.bytes_out, link.bytes_back});
    }
  }
  return section;
}

Section Servers(const Tally& tally) {
  // Totals miss nothing, but can be compared only if every server has written them.
  const bool totals = std::ranges::all_of(tally.nodes, [](const auto& entry) {
    return !entry.first.starts_with("server/") || entry.second.has_total;
  });
  std::map<std::string, Tally::Load, ByNode> loads;
  double bytes = 0;
  for (const auto& [name, node] : tally.nodes) {
    if (!name.starts_with("server/")) continue;
    bytes += static_cast<double>((loads[name] = totals ? node.total : node.logged).bytes);
  }
  Section section{"servers",
                  "Servers (skew is a server's bytes over the mean)",
                  {"node", "requests", "bytes", "rows", "skew"}};
  for (const auto& [name, load] : loads) {
    const double skew = bytes > 0 ? static_cast<double>(load.bytes * loads.size()) / bytes : 1;
    section.rows.push_back({name, load.requests, load.bytes, tally.nodes.at(name).total.rows,
                            std::round(skew * 100) / 100});
  }
  return section;
}

Section Stragglers(const Tally& tally) {
  Section section{"stragglers",
                  StrCat("Stragglers, the worst first (", tally.steps_compared, " steps compared)"),
                  {"node", "step", "times_last", "delay_us", "long_waits_for_it"}};
  for (const auto& [name, node] : tally.nodes) {
    if (!name.starts_with("worker/")) continue;
    section.rows.push_back({name, node.step, node.steps_last, node.delay, node.long_waits});
  }
  std::ranges::stable_sort(section.rows, std::greater(), [](const nlohmann::json& row) {
    return std::pair(row[3].get<Micros>(), row[4].get<uint64_t>());
  });
  return section;
}

}  // namespace

Status PrintStats(const LogFolder& folder, bool as_json, std::ostream& out) {
  const auto tally = Tally::Of(folder);
  GW_RETURN_IF_ERROR(tally);
  nlohmann::json json;
  for (const auto make : {Latency, Traffic, Servers, Stragglers}) {
    const Section section = make(*tally);
    if (as_json) json[section.key] = section.Json();
    if (!as_json && !section.rows.empty()) out << section.Text();
  }
  if (as_json) {
    out << cli::JsonLine(json);
  } else if (tally->latencies.empty()) {
    out << "Latency, traffic and steps need GLOG_v=1, or `gradwire log level 1` on a running "
           "job.\n";
  }
  return {};
}

}  // namespace gradwire::logs
