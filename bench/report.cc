#include "bench/report.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "bench/chart.h"
#include "bench/children.h"
#include "bench/measure.h"
#include "bench/results.h"
#include "bench/text.h"

namespace gradwire::bench {
namespace {

void PrintJson(const nlohmann::json& line, std::ostream& out) {
  out << line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n' << std::flush;
}

nlohmann::json SeriesJson(const Series& series, const Comparison& all) {
  const Trial& trial = series.trial;
  const Setup& setup = trial.setup;
  nlohmann::json line = Summarize(series, all);
  line["workload"] = trial.workload;
  line["system"] = setup.system;
  line["transport"] = setup.transport;
  line["workers"] = setup.workers;
  line["servers"] = setup.servers;
  line["lanes"] = setup.lanes;
  line["replicas"] = setup.replicas;
  line["encrypt"] = setup.encrypt;
  line[trial.service == Service::kSparse ? "rows" : "bytes"] = trial.size;
  if (trial.service == Service::kSparse) {
    line["zipf"] = trial.zipf;
    line["dim"] = setup.rows.dim;
    line["optimizer"] = setup.rows.optimizer;
    line["storage"] = setup.rows.storage;
  }
  line["unit"] = series.unit;
  line["samples"] = Samples(series);
  return line;
}

nlohmann::json LinkJson(const Link& link) {
  nlohmann::json line;
  line["workload"] = kLinks;
  line["system"] = kGradwire;
  line["worker"] = link.worker.ToString();
  line["server"] = link.server.ToString();
  line["worker_host"] = link.worker_host;
  line["server_host"] = link.server_host;
  line["rtt"] = link.rtt;
  line["to_server"] = link.up;
  line["from_server"] = link.down;
  line["value"] = std::min(link.up, link.down);
  line["unit"] = "GB/s";
  line["slow"] = nlohmann::json::array();
  for (const auto& [way, phrase] : link.slow) line["slow"].push_back(phrase);
  return line;
}

Row Heading() {
  Row row = {"workload", "system", "transport", "size", "with", "median", "range"};
  for (const Baseline& each : kBaselines) row.push_back(std::string("to ") + each.system);
  for (const Percentile& each : kPercentiles) row.emplace_back(each.heading);
  row.insert(row.end(), {"CPU s/GB", "also"});
  return row;
}

Row NameCells(const Trial& trial) {
  return {trial.workload, trial.setup.system, trial.setup.transport, SizeLabel(trial),
          VariantLabel(trial)};
}

Row SeriesRow(const Series& series, const Comparison& all) {
  Figures summary = Summarize(series, all);
  const auto take = [&](const std::string& name, std::string (*format)(double)) {
    const auto figure = summary.extract(name);
    return figure ? format(figure.mapped()) : "";
  };
  Row row = NameCells(series.trial);
  row.push_back(take("value", Abbreviate) + " " + series.unit);
  const auto [least, most] = std::ranges::minmax(Samples(series));
  row.push_back(Abbreviate(least) + " to " + Abbreviate(most));
  for (const Baseline& each : kBaselines) row.push_back(take(each.key, Abbreviate));
  for (const Percentile& each : kPercentiles) row.push_back(take(each.key, Microseconds));
  row.push_back(take(kCpuKey, Abbreviate));
  row.emplace_back();
  for (const auto& [name, value] : summary) row.back() += name + " " + Abbreviate(value) + "  ";
  return row;
}

}  // namespace

Report::Report(const std::vector<Comparison>& plan, const Options& options, std::ostream& out)
    : options_(options), out_(out) {
  // The figures are not known yet, so they get room for the longest that is likely.
  std::vector<Row> rows = {Heading(),
                           {"", "", "", "", "", "1.00M requests/s", "1.00M to 1.00M", "", "",
                            "0.100us", "0.100us", "0.100us", "0.100us"}};
  bool varies = false;
  for (const Comparison& comparison : plan) {
    for (const Series& series : comparison) {
      rows.push_back(NameCells(series.trial));
      varies = varies || !rows.back().back().empty();
    }
  }
  widths_ = ColumnWidths(rows);
  if (!varies) widths_[NameCells({}).size() - 1] = 0;
  if (!options.chart.empty() && !std::ofstream(options.chart, std::ios::app)) {
    ThrowErrno("cannot write the chart to " + options.chart);
  }
}

void Report::Add(const Comparison& comparison) {
  if (!options_.json && comparisons_.empty()) {
    if (!links_.empty()) out_ << '\n';
    PrintRow(Heading(), widths_, out_);
  }
  for (const Series& series : comparison) {
    options_.json ? PrintJson(SeriesJson(series, comparison), out_)
                  : PrintRow(SeriesRow(series, comparison), widths_, out_);
  }
  comparisons_.push_back(comparison);
  SaveChart();
}

void Report::Add(const std::vector<Link>& links) {
  if (options_.json) {
    for (const Link& link : links) PrintJson(LinkJson(link), out_);
  } else {
    PrintLinkTable(links, out_);
  }
  links_ = links;
  SaveChart();
}

void Report::SaveChart() const {
  if (options_.chart.empty()) return;
  if (!(std::ofstream(options_.chart) << Chart(links_, comparisons_) << std::flush)) {
    ThrowErrno("cannot write the chart to " + options_.chart);
  }
}

}  // namespace gradwire::bench
