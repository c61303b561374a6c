#include <algorithm>
#include <iostream>
#include <optional>

#include "bench/gradwire_client.h"
#include "bench/links.h"
#include "bench/options.h"
#include "bench/plan.h"
#include "bench/probes.h"
#include "bench/report.h"
#include "bench/transports.h"
#include "gradwire/process.h"

namespace gradwire::bench {
namespace {

std::vector<Comparison> PlanForJob(const Node& node, const Options& options) {
  const Config& config = node.config();
  if (node.num_servers() == 0) throw std::invalid_argument("the job has no server to measure");
  const Setup setup{.system = kGradwire,
                    .transport = TransportOfJob(config),
                    .workers = node.num_workers(),
                    .servers = node.num_servers(),
                    .lanes = config.lanes,
                    .replicas = config.replicas,
                    .encrypt = config.encrypt};
  std::vector<Comparison> plan;
  for (const std::string& name : options.workloads) {
    if (name == kLinks) continue;
    const Workload workload = FindWorkload(name);
    if (workload.storage) {
      throw std::invalid_argument(name + " starts its own servers: run it outside a job");
    }
    if (workload.service != Service::kEcho && config.server_groups > 1) {
      throw std::invalid_argument(name + " cannot check its sums with several server groups");
    }
    plan.push_back(PlanComparison(workload, {setup}, options));
  }
  return plan;
}

void MeasureJob(Node& node, const Options& options) {
  std::vector<Comparison> plan = PlanForJob(node, options);
  std::optional<Report> report;
  if (node.rank() == 0) report.emplace(plan, options, std::cout);
  if (std::ranges::count(options.workloads, kLinks) > 0) {
    const std::vector<Link> links = MeasureLinks(node, options.seconds, options.repeats);
    if (report) report->Add(links);
  }
  int tables = 0;
  for (Comparison& comparison : plan) {
    for (Series& series : comparison) {
      // A table lasts as long as the job, so the repeats share one.
      GradwireClient client(node, series.trial, "bench-" + std::to_string(tables++));
      const Measurement measure = FindWorkload(series.trial.workload).prepare(client, series.trial);
      for (int repeat = 0; repeat < options.repeats; ++repeat) series.repeats.push_back(measure());
    }
    if (report) report->Add(comparison);
  }
}

}  // namespace

void RunInJob(const Options& options) {
  const auto work = [&](Node& node) -> Status {
    try {
      MeasureJob(node, options);
      return {};
    } catch (const Error& error) {
      return error.status();
    } catch (const std::exception& error) {
      return {Code::kAborted, error.what()};
    }
  };
  const Status status = RunProcess({.work = work, .prepare = AnswerProbes});
  if (!status.ok()) throw std::runtime_error(std::string(status.message()));
}

}  // namespace gradwire::bench
