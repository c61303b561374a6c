#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>
#include <set>

#include "bench/benchmark.h"
#include "bench/workload.h"
#include "gradwire/log.h"

int main(int argc, char** argv) try {
  namespace bench = gradwire::bench;
  gradwire::DumpRecentMessagesOnSigusr1();
  bench::Options options{.folder = std::filesystem::temp_directory_path()};
  std::set<std::string> transports;
  for (const bench::System& system : bench::AllSystems()) {
    options.systems.push_back(system.name);
    transports.insert(system.transports.begin(), system.transports.end());
  }
  std::vector<std::string> workloads;
  for (const bench::Workload& workload : bench::AllWorkloads()) {
    workloads.push_back(workload.name);
    if (workload.only_for.empty()) options.workloads.push_back(workload.name);
  }

  CLI::App app("Measures Gradwire beside bare ZeroMQ, between processes on this host.");
  app.option_defaults()->always_capture_default();
  const auto add_list = [&](const char* flag, auto& values, const char* help) {
    return app.add_option(flag, values, help)->delimiter(',');
  };
  add_list("--systems", options.systems, "What to measure")
      ->transform(CLI::IsMember(options.systems, CLI::ignore_case));
  add_list("--workloads", options.workloads, "What they do")
      ->transform(CLI::IsMember(workloads, CLI::ignore_case));
  add_list("--transport", options.transports, "How the processes are connected")
      ->transform(CLI::IsMember(transports, CLI::ignore_case));
  add_list("--replicas", options.replicas, "Copies of a table, each on a server; 1,2 compares them")
      ->check(CLI::Range(1, 8));
  app.add_option("--repeats", options.repeats, "Trials of which the median is reported")
      ->check(CLI::Range(1, 1000));
  app.add_option("--seconds", options.seconds, "How long one trial measures")
      ->check(CLI::Range(0.001, 600.0));
  app.add_option("--rows", options.rows, "Rows of the sparse table")
      ->check(CLI::Range(int64_t{1} << 16, int64_t{1} << 32));
  app.add_option("--dir", options.folder, "Where checkpoints and logs go during a trial")
      ->check(CLI::ExistingDirectory);
  app.add_flag("--json", options.json, "Print one JSON object a line");
  CLI11_PARSE(app, argc, argv);

  bench::RunBenchmark(options);
  return 0;
} catch (const std::exception& error) {
  std::cerr << "gradwire-bench: " << error.what() << '\n';
  return 1;
}
