// Training while a server dies, another joins and a third leaves.

#include <csignal>
#include <fstream>
#include <future>
#include <stdexcept>

#include "bench/gradwire_client.h"
#include "bench/process_memory.h"
#include "bench/row_load.h"
#include "bench/workload.h"
#include "gradwire/admin.h"

namespace gradwire::bench {
namespace {

constexpr double kLongestChange = 600;  // Seconds.

class Changes {
 public:
  Changes(Client& client, const Trial& trial)
      : node_(dynamic_cast<GradwireClient&>(client).node()), trial_(trial), load_(client, trial) {}

  Figures Run() {
    const int servers = trial_.setup.servers;
    const double usual = Quantile(Steps(trial_.seconds).kept, 0.5);
    // The first server also hosts the scheduler, so it stays.
    Measure("kill", servers - 1, [&] {
      if (kill(trial_.server_pids[servers - 1], SIGKILL) != 0)
        throw std::runtime_error("cannot kill a server");
    });
    Measure("scale_up", servers, [&] { std::ofstream(SpareFile(trial_)).flush(); });
    std::future<Status> drained;
    Measure("drain", servers - 1, [&] {
      drained = std::async(std::launch::async, [config = node_.config()] {
        return Admin::Connect(config).value()->Drain({Role::kServer, 1});
      });
    });
    drained.get().ThrowIfError();
    load_.Check();
    figures_["usual"] = 1e3 * usual;
    return figures_;
  }

 private:
  Times Steps(double seconds) {
    return Repeat(seconds, [&] { return load_.Step(); });
  }

  // Whether exactly so many servers hold all the copies, and nothing moves.
  bool HasSettledOn(int servers) const {
    const JobStatus status = admin_->GetStatus().value();
    const auto holds = [](const NodeInfo& node) { return node.primaries + node.backups > 0; };
    return status.state == ClusterState::kReady &&
           std::ranges::count_if(status.nodes, holds) == servers;
  }

  // Trains from `begin` until the job has settled. Each figure is the worst of any change.
  void Measure(const std::string& name, int servers, const auto& begin) {
    std::map<pid_t, double> before;
    for (const pid_t pid : trial_.server_pids) {
      ResetPeak(pid);
      before[pid] = ResidentBytes(pid);
    }
    begin();
    const Stopwatch watch;
    std::vector<double> steps;
    do {
      if (watch.seconds() > kLongestChange)
        throw std::runtime_error("the " + name + " never ended");
      std::ranges::copy(Steps(0.05).kept, std::back_inserter(steps));
    } while (!HasSettledOn(servers));
    figures_[name + "_seconds"] = watch.seconds();
    Worsen("median", 1e3 * Quantile(steps, 0.5));

    // The servers give memory back afterwards, which must not hold steps up either.
    std::ranges::copy(Steps(trial_.seconds).kept, std::back_inserter(steps));
    Worsen("value", figures_[name + "_ms"] = 1e3 * std::ranges::max(steps));
    for (const auto& [pid, earlier] : before) {
      const double now = ResidentBytes(pid);
      if (now > 0) Worsen("peak_memory", PeakBytes(pid) / std::max(earlier, now));
    }
  }

  void Worsen(const std::string& name, double value) {
    figures_[name] = std::max(figures_[name], value);
  }

  Node& node_;
  const Trial& trial_;
  RowLoad load_;
  const std::unique_ptr<Admin> admin_ = Admin::Connect(node_.config()).value();
  Figures figures_;
};

}  // namespace

Figures Failover(Client& client, const Trial& trial) { return Changes(client, trial).Run(); }

}  // namespace gradwire::bench
