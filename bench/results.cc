#include "bench/results.h"

#include <sstream>

#include "bench/text.h"
#include "bench/timing.h"

namespace gradwire::bench {
namespace {

std::vector<double> SamplesOf(const Series& series, const std::string& figure) {
  std::vector<double> samples;
  samples.reserve(series.repeats.size());
  for (const Figures& repeat : series.repeats) samples.push_back(repeat.at(figure));
  return samples;
}

}  // namespace

std::vector<double> Samples(const Series& series) { return SamplesOf(series, "value"); }

Figures Summarize(const Series& series, const Comparison& all) {
  Figures summary;
  for (const auto& [name, first] : series.repeats.front()) {
    summary[name] = Quantile(SamplesOf(series, name), 0.5);
  }
  const Trial& own = series.trial;
  const auto compare = [&](const char* key, const Setup& setup, size_t size) {
    for (const Series& other : all) {
      if (&other == &series || other.trial.zipf != own.zipf) continue;
      if (other.trial.setup == setup && other.trial.size == size) {
        summary.emplace(key, summary["value"] / Quantile(Samples(other), 0.5));
      }
    }
  };
  for (const Baseline& each : kBaselines) compare(each.key, {each.system, "tcp"}, own.size);
  if (own.service == Service::kSparse) {
    compare("ratio_to_fewest_rows", own.setup, all.front().trial.size);
  }
  Setup other = own.setup;
  other.encrypt = false;
  compare("ratio_to_clear_text", other, own.size);
  other = own.setup;
  other.rows.storage = RowKind().storage;
  compare("ratio_to_float32", other, own.size);
  other = own.setup;
  // On as many servers if that was measured, since the copies may be what added some.
  for (other.replicas = 1; own.setup.replicas > 1 && other.servers > 0; --other.servers) {
    compare("ratio_to_one_copy", other, own.size);
  }
  return summary;
}

std::string SizeLabel(const Trial& trial) {
  if (trial.service != Service::kSparse) return ByteCount(trial.size);
  return Abbreviate(static_cast<double>(trial.size)) + " rows";
}

std::string VariantLabel(const Trial& trial) {
  const Setup& setup = trial.setup;
  const auto count = [](int number, int usual, const char* what) {
    return number == usual ? "" : std::to_string(number) + what;
  };
  std::ostringstream zipf;
  if (trial.zipf != 0) zipf << "Zipf " << trial.zipf;
  const RowKind usual;
  const auto unless = [](const std::string& name, const std::string& plain) {
    return name == plain ? "" : name;
  };
  return Join(
      {count(setup.workers, 1, " workers"), count(setup.servers, 1, " servers"),
       count(setup.lanes, 0, setup.lanes == 1 ? " lane" : " lanes"),
       count(setup.replicas, 1, " copies"), setup.encrypt ? "encrypted" : "", zipf.str(),
       count(static_cast<int>(setup.rows.dim), kRowFloats, " floats"),
       unless(setup.rows.optimizer, usual.optimizer), unless(setup.rows.storage, usual.storage)},
      ", ");
}

}  // namespace gradwire::bench
