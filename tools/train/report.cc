#include "train/report.h"

#include <cstdio>
#include <iomanip>
#include <nlohmann/json.hpp>
#include <sstream>

namespace gradwire::train {

std::string Report::ToJson() const {
  nlohmann::json json = {{"accuracy", metrics.accuracy},
                         {"auc", nullptr},
                         {"logloss", metrics.logloss},
                         {"rows", rows},
                         {"epochs", epochs},
                         {"examples_per_second", examples_per_second},
                         {"model_digest", model_digest}};
  if (metrics.auc) json["auc"] = *metrics.auc;
  if (generator_auc) json["generator_auc"] = *generator_auc;
  return json.dump();
}

std::string Report::ToText() const {
  std::ostringstream text;
  text << std::fixed << std::setprecision(0) << "trained   " << epochs << " x " << rows
       << " rows, at " << examples_per_second << " examples/s\n"
       << std::setprecision(4) << "accuracy  " << metrics.accuracy << "\nAUC       ";
  if (metrics.auc) {
    text << *metrics.auc;
  } else {
    text << "undefined: the test rows have one label";
  }
  if (generator_auc) text << " (the generating model's is " << *generator_auc << ")";
  text << "\nlog loss  " << metrics.logloss << "\ndigest    " << model_digest;
  return text.str();
}

Progress::Progress(bool shown, uint64_t rows, double start, uint64_t goal)
    : shown_(shown), rows_(rows), start_(start), done_(start), goal_(goal) {}

Progress::~Progress() {
  if (shown_) std::fputs("\r\033[K", stderr);
}

void Progress::Reach(double done) {
  done_ = done;
  if (!shown_ || Clock::now() < next_draw_) return;
  next_draw_ = Clock::now() + std::chrono::milliseconds(100);
  std::fprintf(stderr, "\repoch %.2f of %s, %.0f examples/s\033[K", done,
               std::to_string(goal_).c_str(), ExamplesPerSecond());
}

double Progress::ExamplesPerSecond() const {
  const std::chrono::duration<double> elapsed = Clock::now() - began_;
  return (done_ - start_) * static_cast<double>(rows_) / elapsed.count();
}

}  // namespace gradwire::train
