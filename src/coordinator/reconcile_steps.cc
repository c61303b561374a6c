#include "coordinator/reconcile_steps.h"

#include <algorithm>

#include "partition/clocks.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

fb::RankClock Order(int rank, uint32_t generation, uint64_t sealed, fb::Presence presence) {
  return {sealed, sealed, 0, 0, rank, generation, presence};
}

std::vector<uint64_t> Targets(const ReconcileOptions& options, const cluster::Layout& layout,
                              const fb::ClocksT& clocks) {
  const bool whole_job = options.scope == CatchUpWith::kJob;
  if (options.raised.empty() || !(whole_job || clocks.synchronous)) return {};
  std::vector<uint64_t> targets(layout.worker_groups);
  const auto reach = [&](int rank) {
    uint64_t& target = targets.at(cluster::WorkerGroup(layout, rank));
    target = std::max(target, ClockOf(clocks, rank).step());
  };
  for (const fb::Departure& gone : options.gone) reach(gone.rank());
  for (const int rank : options.raised) reach(rank);
  if (whole_job) std::ranges::fill(targets, std::ranges::max(targets));
  return targets;
}

// Sends `orders` to every partition, and gives `next` the highest clocks in the replies.
void TellPartitions(Client& client, ops::Kind kind, const fb::ClocksT& orders,
                    std::optional<Duration> timeout,
                    const std::function<void(const Status&, const fb::ClocksT&)>& next) {
  const auto highest = std::make_shared<fb::ClocksT>();
  TableCall call = MergingClocks(JobCall(*client.sharding(), kind, wire::Pack(orders)), highest);
  call.timeout = timeout;
  client.Submit(std::move(call), [=](const Status& status) { next(status, *highest); });
}

}  // namespace

void ReconcileSteps(Client& client, const cluster::Layout& layout, const ReconcileOptions& options,
                    const std::function<void(Result<ReconciledSteps>)>& done) {
  const auto level = [=, &client](const Status& surveyed, const fb::ClocksT& before) {
    if (!surveyed.ok()) return done(surveyed);
    const std::vector<uint64_t> steps = Targets(options, layout, before);
    fb::ClocksT orders;
    for (const fb::Departure& gone : options.gone) {
      const uint64_t sealed = ClockOf(before, gone.rank()).sealed();
      orders.ranks.push_back(Order(gone.rank(), gone.generation(), sealed, fb::Presence::Left));
    }
    for (size_t i = 0; i < options.raised.size() && !steps.empty(); ++i) {
      const uint64_t step = steps.at(cluster::WorkerGroup(layout, options.raised[i]));
      orders.ranks.push_back(Order(options.raised[i], 0, step, fb::Presence::Training));
    }
    TellPartitions(client, ops::Level{}, orders, options.timeout,
                   [steps, done](const Status& status, const fb::ClocksT& after) {
                     status.ok() ? done(ReconciledSteps{after, steps}) : done(status);
                   });
  };
  fb::ClocksT fences;
  for (const fb::Departure& gone : options.gone)
    fences.ranks.push_back(Order(gone.rank(), gone.generation(), 0, fb::Presence::Fenced));
  TellPartitions(client, ops::Survey{}, fences, options.timeout, level);
}

}  // namespace gradwire::ps
