#include "bench/chart.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "bench/results.h"
#include "bench/svg.h"
#include "bench/text.h"

namespace gradwire::bench {
namespace {

constexpr const char* kStyle = R"(
text{font:12px system-ui,'DejaVu Sans',sans-serif;fill:#1f2328}
.page{fill:#fff} .title{font-size:14px;font-weight:bold} .own{font-weight:bold}
.end{text-anchor:end} .middle{text-anchor:middle} .note{fill:#59636e}
.grid{stroke:#888;stroke-opacity:.3} .range{stroke:#1f2328} .curve{stroke-width:2}
.dashed{stroke-dasharray:5 3} .peer{fill:#9198a1} .alarm{fill:#e5534b}
.c0{fill:#2f81f7;stroke:#2f81f7} .c1{fill:#1aa37a;stroke:#1aa37a} .c2{fill:#d98200;stroke:#d98200}
.c3{fill:#a371f7;stroke:#a371f7} .c4{fill:#e5534b;stroke:#e5534b} .c5{fill:#8b949e;stroke:#8b949e}
@media(prefers-color-scheme:dark){
text{fill:#e6edf3} .page{fill:#0d1117} .note{fill:#9198a1} .range{stroke:#e6edf3} .peer{fill:#656c76}
}
)";
constexpr size_t kColours = 6;
constexpr double kMargin = 20;
constexpr double kPlotWidth = 480;
constexpr double kValueWidth = 260;
constexpr double kRowHeight = 19;
constexpr double kLetterWidth = 7.4;

struct Mark {
  std::string label;
  std::string classes;  // Of its bar.
  double value = 0;
  double least = 0;
  double most = 0;
  std::string remark;
  double size = 0;
  std::string size_label;
};

struct Panel {
  std::string title;
  std::string note;
  std::vector<Mark> marks;
  bool curves = false;
};

std::string BarClass(const Setup& setup) {
  if (setup.system != kGradwire) return "peer";
  if (setup.transport == "shm") return "c1";
  if (setup.transport == "zeromq") return "c2";
  return setup.transport == "direct" ? "c3" : "c0";
}

// Such as "2.10x zeromq, 0.850x socket".
std::string RatioRemark(const Figures& summary) {
  std::vector<std::string> ratios;
  for (const Baseline& each : kBaselines) {
    if (!summary.contains(each.key)) continue;
    ratios.push_back(Abbreviate(summary.at(each.key)) + "x " + each.system);
  }
  return Join(ratios, ", ");
}

// Whether a label names a transport that only Gradwire has.
bool VariesDirectLinks(const Comparison& comparison) {
  return std::ranges::any_of(comparison, [](const Series& series) {
    return series.trial.setup.transport == "direct" || series.trial.setup.transport == "zeromq";
  });
}

Panel PanelOf(const Comparison& comparison) {
  const Series& first = comparison.front();
  std::set<size_t> sizes;
  for (const Series& series : comparison) sizes.insert(series.trial.size);
  const bool cost = first.unit.find("/s") == std::string::npos;
  Panel panel{Join({first.trial.workload, sizes.size() == 1 ? SizeLabel(first.trial) : ""}, ", "),
              (first.unit == "us" ? "microseconds" : first.unit) +
                  (cost ? ", lower is better" : ", higher is better"),
              {},
              sizes.size() >= 3};
  for (const Series& series : comparison) {
    const Trial& trial = series.trial;
    const Figures summary = Summarize(series, comparison);
    const auto [least, most] = std::ranges::minmax(Samples(series));
    panel.marks.push_back({Join({trial.setup.system + " " + trial.setup.transport,
                                 VariantLabel(trial), sizes.size() == 2 ? SizeLabel(trial) : ""},
                                ", "),
                           BarClass(trial.setup), summary.at("value"), least, most,
                           RatioRemark(summary), static_cast<double>(trial.size),
                           SizeLabel(trial)});
  }
  return panel;
}

// Of a large job, only the slowest.
Panel PanelOf(const std::vector<Link>& links) {
  constexpr size_t kMostLinks = 32;
  Panel panel{"links", "GB/s in the slower direction, higher is better"};
  for (const Link& link : links) {
    const double value = std::min(link.up, link.down);
    panel.marks.push_back({link.worker.ToString() + " - " + link.server.ToString(),
                           link.slow.empty() ? "c0" : "alarm", value, value, value,
                           link.slow.empty() ? "" : "slow"});
  }
  if (links.size() > kMostLinks) {
    std::ranges::sort(panel.marks, {}, &Mark::value);
    panel.marks.resize(kMostLinks);
    panel.title = "the " + std::to_string(kMostLinks) + " slowest links";
  }
  return panel;
}

// These draw from `top` down, with their labels before `left`, and return where they ended.
double DrawBars(Svg& svg, const std::vector<Mark>& marks, double left, double top) {
  const double scale = kPlotWidth / std::max(std::ranges::max(marks, {}, &Mark::most).most, 1e-9);
  const auto x = [&](double value) { return left + std::max(1.0, value * scale); };
  for (const Mark& mark : marks) {
    svg.Text(left - 8, top + 12, mark.classes == "peer" ? "end" : "end own", mark.label);
    svg.Box(left, top + 1, x(mark.value) - left, 14, mark.classes);
    if (mark.least < mark.most) svg.Line(x(mark.least), top + 8, x(mark.most), top + 8, "range");
    const std::string value = Abbreviate(mark.value);
    svg.Text(x(mark.most) + 6, top + 12, "", value);
    svg.Text(x(mark.most) + 16 + kLetterWidth * static_cast<double>(value.size()), top + 12, "note",
             mark.remark);
    top += kRowHeight;
  }
  return top;
}

double DrawCurves(Svg& svg, const std::vector<Mark>& marks, double left, double top) {
  constexpr double kHeight = 220;
  constexpr double kAxisWidth = 60;
  constexpr double kWidth = kPlotWidth + kValueWidth - 2 * kAxisWidth;
  const auto decades = [](double value) { return std::log10(std::max(value, 1e-9)); };
  const auto [lowest, highest] = std::ranges::minmax(marks, {}, &Mark::value);
  const int bottom = static_cast<int>(std::floor(decades(lowest.value)));
  const int span = static_cast<int>(std::floor(decades(highest.value))) + 1 - bottom;
  const double first = marks.front().size;
  const auto x = [&](double size) {
    return left + kAxisWidth + kWidth * decades(size / first) / decades(marks.back().size / first);
  };
  const auto y = [&](double value) {
    return top + 6 + kHeight * (1 - (decades(value) - bottom) / span);
  };
  for (int decade = bottom; decade <= bottom + span; ++decade) {
    for (const int step : {1, 2, 5}) {
      if (step > 1 && (span > 3 || decade == bottom + span)) continue;
      const double value = step * std::pow(10, decade);
      svg.Line(x(first), y(value), x(first) + kWidth, y(value), "grid");
      svg.Text(x(first) - 8, y(value) + 4, "end note", Abbreviate(value));
    }
  }

  // The marks come by size, and every size has the same curves.
  const size_t curves = std::ranges::count(marks, first, &Mark::size);
  double labelled = 0;
  for (size_t i = 0; i < marks.size(); ++i) {
    const Mark& mark = marks[i];
    const size_t curve = i % curves;
    const std::string colour = "c" + std::to_string(curve % kColours);
    const std::string line = colour + (curve / kColours % 2 == 0 ? " curve" : " curve dashed");
    if (curve == 0 && x(mark.size) >= labelled) {
      svg.Line(x(mark.size), top + 6, x(mark.size), top + 6 + kHeight, "grid");
      svg.Text(x(mark.size), top + kHeight + 24, "middle note", mark.size_label);
      labelled = x(mark.size) + kLetterWidth * static_cast<double>(mark.size_label.size() + 1);
    }
    svg.Box(x(mark.size) - 2, y(mark.value) - 2, 4, 4, colour);
    if (i >= curves) {
      const Mark& before = marks[i - curves];
      svg.Line(x(before.size), y(before.value), x(mark.size), y(mark.value), line);
    } else {
      const double row = top + kRowHeight * static_cast<double>(curve);
      svg.Text(left - 32, row + 12, mark.classes == "peer" ? "end" : "end own", mark.label);
      svg.Line(left - 26, row + 8, left - 4, row + 8, line);
    }
  }
  return top + std::max(kHeight + 30, kRowHeight * static_cast<double>(curves));
}

}  // namespace

std::string Chart(const std::vector<Link>& links, const std::vector<Comparison>& comparisons) {
  std::vector<Panel> panels;
  if (!links.empty()) panels.push_back(PanelOf(links));
  for (const Comparison& comparison : comparisons) panels.push_back(PanelOf(comparison));
  size_t letters = 0;
  for (const Panel& panel : panels) {
    for (const Mark& mark : panel.marks) {
      letters = std::max(
          {letters, mark.label.size() + (panel.curves ? 4 : 1), panel.title.size() * 5 / 4});
    }
  }
  const double left = kMargin + kLetterWidth * static_cast<double>(letters);

  Svg svg;
  double top = kMargin;
  for (const Panel& panel : panels) {
    svg.Text(kMargin, top + 12, "title", panel.title);
    svg.Text(left, top + 12, "note", panel.note + (panel.curves ? "; logarithmic axes" : ""));
    top = (panel.curves ? DrawCurves : DrawBars)(svg, panel.marks, left, top + 24) + kMargin;
  }
  std::set<std::string> notes;
  for (const Panel& panel : panels) {
    for (const Mark& mark : panel.marks) {
      if (panel.curves) continue;
      if (mark.least < mark.most) notes.insert(" A thin line spans the repeats.");
      if (mark.remark.find("x ") != std::string::npos) {
        notes.insert(" Ratios are to bare ZeroMQ or to one polled socket, over TCP.");
      }
    }
  }
  svg.Text(kMargin, top + 4, "note", "Medians." + Join({notes.begin(), notes.end()}, ""));
  if (std::ranges::any_of(comparisons, VariesDirectLinks)) {
    top += kRowHeight;
    svg.Text(kMargin, top + 4, "note",
             "Gradwire over TCP has direct links for tables (tcp), for all data (direct) or for "
             "none (zeromq).");
  }
  return svg.Document(static_cast<int>(left + kPlotWidth + kValueWidth),
                      static_cast<int>(top + kMargin), "Results of gradwire-bench", kStyle);
}

}  // namespace gradwire::bench
