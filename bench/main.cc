#include <CLI/CLI.hpp>
#include <filesystem>
#include <iostream>

#include "bench/options.h"
#include "bench/system.h"
#include "bench/transports.h"
#include "bench/workload.h"
#include "gradwire/config.h"
#include "gradwire/log.h"

namespace gradwire::bench {
namespace {

// Unlike CLI::Range, it refuses NaN.
CLI::Validator Between(double least, double most) {
  std::ostringstream range;
  range << "from " << least << " to " << most;
  const auto check = [=, range = range.str()](const std::string& text) {
    double number = 0;
    const bool fits = CLI::detail::lexical_cast(text, number) && number >= least && number <= most;
    return fits ? "" : text + " is not a number " + range;
  };
  return {check, range.str()};
}

template <typename T>
CLI::Option* AddList(CLI::App& app, const char* flag, std::vector<T>& values, const char* help) {
  return app.add_option(flag, values, help)->delimiter(',');
}

void AddWorkFlags(CLI::App& app, Options& options) {
  std::vector<std::string> workloads = {kLinks};
  for (const Workload& workload : AllWorkloads()) workloads.push_back(workload.name);
  const auto whole_words = [](const std::string& text) {
    return std::stoull(text) % 8 == 0 ? "" : text + " is not a multiple of 8";
  };
  AddList(app, "--workloads", options.workloads,
          "What to do. Default: rtt, rate, dense-1m, dense-64m, sparse, and links in a job")
      ->default_str("")
      ->transform(CLI::IsMember(workloads, CLI::ignore_case));
  AddList(app, "--sizes", options.sizes, "Bytes for rtt, rate and dense, such as 64,4k,1m")
      ->default_str("")
      ->transform(CLI::AsSizeValue(false).description(""))
      ->check(CLI::Range(size_t{8}, size_t{1} << 30))
      ->check(whole_words);
  AddList(app, "--rows", options.rows, "Rows of the sparse table, such as 10m,100m")
      ->default_str("")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->check(CLI::Range(size_t{1} << 16, size_t{1} << 32));
  AddList(app, "--zipf", options.zipf, "The exponent of the rows' popularity; 0 is uniform")
      ->check(Between(0, 3));
  app.add_option("--repeats", options.repeats, "Trials of which the median is reported")
      ->check(CLI::Range(1, 1000));
  app.add_option("--seconds", options.seconds, "How long one trial measures")
      ->check(Between(0.001, 600));
  app.add_flag("--json", options.json, "Print one JSON object a line");
  app.add_option("--chart", options.chart, "Also draw the results in this SVG file")
      ->type_name("FILE");
}

void AddHostFlags(CLI::App& app, Options& options) {
  std::vector<std::string> systems = {"all"};
  for (const System& system : AllSystems("")) systems.push_back(system.name);
  AddList(app, "--systems", options.systems, "What to measure; all is those that are installed")
      ->transform(CLI::IsMember(systems, CLI::ignore_case));
  AddList(app, "--transport", options.transports,
          "How the processes are connected. direct and zeromq are tcp with Gradwire's direct_links "
          "at all and none")
      ->transform(CLI::IsMember(TransportNames(), CLI::ignore_case));
  AddList(app, "--workers", options.workers, "Gradwire's worker processes")
      ->check(CLI::Range(1, 256));
  AddList(app, "--servers", options.servers, "Gradwire's server processes; at least --replicas")
      ->check(CLI::Range(1, 64));
  AddList(app, "--lanes", options.lanes, "Table threads of a server; 0 follows the cores")
      ->check(CLI::Range(0, 64));
  AddList(app, "--replicas", options.replicas, "Copies of a table")->check(CLI::Range(1, 8));
  AddList(app, "--dim", options.dims, "Floats in a row of Gradwire's sparse table")
      ->check(CLI::Range(1, 1024));
  AddList(app, "--optimizer", options.optimizers,
          "That table's optimizer. Default: sgd, but adam for failover")
      ->default_str("")
      ->transform(CLI::IsMember({"sgd", "rowwise_adagrad", "adam"}, CLI::ignore_case));
  AddList(app, "--storage", options.storages, "How that table keeps its values")
      ->transform(CLI::IsMember({"float32", "float16", "bfloat16"}, CLI::ignore_case));
  app.add_flag("--encrypt", options.encrypt, "Also measure Gradwire with encryption");
  app.add_option("--python", options.python, "An interpreter with PyTorch, for the system pytorch")
      ->type_name("PROGRAM");
  app.add_option("--dir", options.folder, "Where checkpoints and logs go during a trial")
      ->check(CLI::ExistingDirectory);
}

void ChooseWorkloads(Options& options, bool in_job) {
  const bool sized = !options.sizes.empty();
  if (options.workloads.empty()) {
    options.workloads = {"rtt", "rate", "dense-1m", "dense-64m", "sparse"};
    if (in_job) options.workloads.emplace_back(kLinks);
    if (sized) options.workloads = {"rtt", "rate", "dense"};
  }
  const auto takes_sizes = [](const std::string& name) {
    return name != kLinks && FindWorkload(name).takes_sizes;
  };
  if (sized && std::ranges::none_of(options.workloads, takes_sizes)) {
    throw std::invalid_argument("--sizes needs rtt, rate or dense in --workloads");
  }
}

int Main(int argc, char** argv) {
  Options options{.folder = std::filesystem::temp_directory_path()};
  CLI::App app(
      "Measures Gradwire beside other systems, between processes on this host.\n"
      "Under `gradwire run` or `gradwire exec`, it measures that job and each of its links.\n"
      "A flag that takes a list, such as --workers 1,4, measures each value.");
  app.option_defaults()->always_capture_default();
  AddWorkFlags(app, options);
  const std::string outside = "Outside a job";
  app.option_defaults()->group(outside);
  AddHostFlags(app, options);
  CLI11_PARSE(app, argc, argv);

  const bool in_job = !Config::FromEnvironment()->scheduler.empty();
  for (const CLI::Option* flag : app.parse_order()) {
    if (!in_job || flag->get_group() != outside) continue;
    throw std::invalid_argument(flag->get_name() +
                                " has no effect in a job, which is measured as it is: give its "
                                "settings to `gradwire run` or `gradwire exec`");
  }
  ChooseWorkloads(options, in_job);
  in_job ? RunInJob(options) : RunOnThisHost(options);
  return 0;
}

}  // namespace
}  // namespace gradwire::bench

int main(int argc, char** argv) try {
  gradwire::DumpRecentMessagesOnSigusr1();
  return gradwire::bench::Main(argc, argv);
} catch (const std::exception& error) {
  std::cerr << "gradwire-bench: " + std::string(error.what()) + "\n";
  return 1;
}
