#include "bench/plan.h"

#include <algorithm>
#include <set>
#include <stdexcept>

namespace gradwire::bench {
namespace {

bool Lists(const std::vector<std::string>& names, const std::string& name) {
  return std::ranges::find(names, name) != names.end();
}

template <typename T>
std::set<T> Ascending(const std::vector<T>& values) {
  return {values.begin(), values.end()};
}

// Plain TCP stands in, once, for every transport that is asked for and that the system lacks.
std::vector<std::string> ChosenTransports(const System& system, const Options& options) {
  std::vector<std::string> wanted = options.transports;
  std::ranges::replace_if(
      wanted, [&](const std::string& name) { return !Lists(system.transports, name); }, "tcp");
  std::vector<std::string> chosen = system.transports;
  std::erase_if(chosen, [&](const std::string& name) { return !Lists(wanted, name); });
  return chosen;
}

std::set<Setup> Variations(const Setup& plain, const Workload& workload, const Options& options) {
  std::set<Setup> all = {plain};
  if (plain.system != kGradwire) return all;
  const auto vary = [&](const auto& values, auto set) {
    std::set<Setup> varied;
    for (const Setup& setup : all) {
      for (const auto& value : values) varied.insert(set(setup, value));
    }
    all = std::move(varied);
  };
  const auto field = [](auto member) {
    return [member](Setup setup, auto value) {
      setup.*member = value;
      return setup;
    };
  };
  if (!workload.storage) vary(options.workers, field(&Setup::workers));
  vary(options.servers, field(&Setup::servers));
  vary(options.lanes, field(&Setup::lanes));
  vary(std::set{false, options.encrypt}, field(&Setup::encrypt));
  vary(options.replicas, [&](Setup setup, int replicas) {
    setup.replicas = std::max(replicas, workload.changes_servers ? 2 : 1);
    setup.servers = std::max(setup.servers, setup.replicas + (workload.changes_servers ? 1 : 0));
    return setup;
  });
  if (workload.service != Service::kSparse) return all;

  const auto of_rows = [](auto member) {
    return [member](Setup setup, const auto& value) {
      setup.rows.*member = value;
      return setup;
    };
  };
  vary(options.dims, of_rows(&RowKind::dim));
  vary(options.optimizers.empty() ? std::vector{workload.optimizer} : options.optimizers,
       of_rows(&RowKind::optimizer));
  vary(options.storages, of_rows(&RowKind::storage));
  for (const Setup& setup : all) {
    if (setup.workers > 1 && setup.rows.optimizer != "sgd")
      throw std::invalid_argument("only sgd can be checked with several workers");
  }
  return all;
}

}  // namespace

Comparison PlanComparison(const Workload& workload, const std::vector<Setup>& setups,
                          const Options& options) {
  const bool sparse = workload.service == Service::kSparse;
  const std::vector<size_t>& asked = sparse ? options.rows : options.sizes;
  const bool swept = (sparse || workload.takes_sizes) && !asked.empty();
  Comparison comparison;
  for (const size_t size : Ascending(swept ? asked : workload.sizes)) {
    for (const double zipf : sparse ? Ascending(options.zipf) : std::set{0.0}) {
      for (const Setup& setup : setups) {
        comparison.push_back({{.workload = workload.name,
                               .service = workload.service,
                               .size = size,
                               .zipf = zipf,
                               .seconds = options.seconds,
                               .setup = setup,
                               .folder = options.folder},
                              workload.unit});
      }
    }
  }
  return comparison;
}

std::vector<Setup> PlanSetups(const Workload& workload, const std::vector<System>& systems,
                              const Options& options) {
  std::vector<Setup> setups;
  for (const System& system : systems) {
    const bool named = Lists(options.systems, system.name);
    if (named && !system.missing.empty()) {
      throw std::invalid_argument("to measure " + system.name + ", " + system.missing);
    }
    if (!named && !(Lists(options.systems, "all") && system.missing.empty())) continue;
    if (workload.storage && system.name != kGradwire) continue;
    for (const std::string& transport : ChosenTransports(system, options)) {
      const std::set<Setup> variations = Variations({system.name, transport}, workload, options);
      setups.insert(setups.end(), variations.begin(), variations.end());
    }
  }
  if (setups.empty()) throw std::invalid_argument(workload.name + " needs gradwire in --systems");
  return setups;
}

}  // namespace gradwire::bench
