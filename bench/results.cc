#include "bench/results.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

#include "bench/system.h"
#include "bench/timing.h"

namespace gradwire::bench {
namespace {

std::vector<double> Samples(const Series& series, const std::string& figure = "value") {
  std::vector<double> samples;
  samples.reserve(series.repeats.size());
  for (const Figures& repeat : series.repeats) samples.push_back(repeat.at(figure));
  return samples;
}

Figures Summarize(const Series& series, const std::vector<Series>& all) {
  Figures summary;
  for (const auto& [name, first] : series.repeats.front()) {
    summary[name] = Quantile(Samples(series, name), 0.5);
  }
  for (const Series& other : all) {
    if (&other == &series) continue;
    const double ratio = summary["value"] / Quantile(Samples(other), 0.5);
    if (other.system == ZeromqSystem().name && other.transport == "tcp") summary["ratio"] = ratio;
    if (other.system == series.system && other.transport == series.transport &&
        other.replicas == 1) {
      summary["ratio_to_one_copy"] = ratio;
    }
  }
  return summary;
}

// Three significant digits, such as 83.1, 0.950 or 6.90M.
std::string Abbreviate(double value) {
  const char* suffix = "";
  for (const char* next : {"k", "M"}) {
    if (std::abs(value) < 1000) break;
    value /= 1000;
    suffix = next;
  }
  const double size = std::abs(value);
  const int decimals = size >= 100 ? 0 : size >= 10 ? 1 : size >= 1 ? 2 : 3;
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value << suffix;
  return text.str();
}

void PrintRow(const std::array<std::string, 8>& cells, std::ostream& out) {
  constexpr std::array kWidths = {11, 10, 11, 8, 18, 17, 11, 0};
  std::ostringstream row;
  for (size_t i = 0; i < cells.size(); ++i) row << std::left << std::setw(kWidths[i]) << cells[i];
  const std::string text = row.str();
  out << text.substr(0, text.find_last_not_of(' ') + 1) << '\n' << std::flush;
}

}  // namespace

void PrintJsonLines(const std::vector<Series>& all, std::ostream& out) {
  for (const Series& series : all) {
    nlohmann::json line = {{"system", series.system},     {"transport", series.transport},
                           {"workload", series.workload}, {"unit", series.unit},
                           {"replicas", series.replicas}, {"samples", Samples(series)}};
    line.update(Summarize(series, all));
    out << line << '\n' << std::flush;
  }
}

void PrintTableRows(const std::vector<Series>& all, std::ostream& out) {
  for (const Series& series : all) {
    Figures summary = Summarize(series, all);
    const auto take = [&](const std::string& name) {
      const auto figure = summary.extract(name);
      return figure ? Abbreviate(figure.mapped()) : "";
    };
    const std::string median = take("value") + " " + series.unit;
    const std::string ratio = take("ratio");
    const auto [least, most] = std::ranges::minmax(Samples(series));
    std::string others;
    for (const auto& [name, value] : summary) others += name + " " + Abbreviate(value) + "  ";
    PrintRow({series.workload, series.system, series.transport, std::to_string(series.replicas),
              median, Abbreviate(least) + " to " + Abbreviate(most), ratio, others},
             out);
  }
}

void PrintTableHeading(std::ostream& out) {
  PrintRow({"workload", "system", "transport", "copies", "median", "range", "to zeromq", "also"},
           out);
}

}  // namespace gradwire::bench
