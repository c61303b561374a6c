#include "coordinator/leveling.h"

#include <algorithm>

#include "partition/clocks.h"
#include "wire/codec.h"

namespace gradwire::ps {
namespace {

fb::RankClock Order(int rank, uint32_t generation, uint64_t sealed, fb::Presence presence) {
  return {sealed, sealed, 0, 0, rank, generation, presence};
}

std::vector<uint64_t> Targets(const Leveling& leveling, const cluster::Layout& layout,
                              const fb::ClocksT& clocks) {
  const bool whole_job = leveling.scope == Leveling::Scope::kJob;
  if (leveling.raised.empty() || !(whole_job || clocks.synchronous)) return {};
  std::vector<uint64_t> targets(layout.worker_groups);
  const auto reach = [&](int rank) {
    uint64_t& target = targets.at(cluster::WorkerGroup(layout, rank));
    target = std::max(target, ClockOf(clocks, rank).step());
  };
  for (const fb::Departure& gone : leveling.gone) reach(gone.rank());
  for (const int rank : leveling.raised) reach(rank);
  if (whole_job) std::ranges::fill(targets, std::ranges::max(targets));
  return targets;
}

}  // namespace

void Level(Client& client, const cluster::Layout& layout, Leveling leveling,
           std::function<void(Result<Leveling::Leveled>)> done) {
  const auto call = [&client, timeout = leveling.timeout](OpKind kind, const fb::ClocksT& orders,
                                                          auto next) {
    const auto highest = std::make_shared<fb::ClocksT>();
    TableCall all =
        MergingClocks(JobCall(*client.sharding(), kind, 0, wire::Pack(orders)), highest);
    all.timeout = timeout;
    client.Submit(std::move(all), [highest, next = std::move(next)](const Status& status) {
      next(status, *highest);
    });
  };
  fb::ClocksT fences;
  for (const fb::Departure& gone : leveling.gone)
    fences.ranks.push_back(Order(gone.rank(), gone.generation(), 0, fb::Presence::Fenced));

  call(
      OpKind::Survey, fences,
      [call, layout, leveling = std::move(leveling), done = std::move(done)](
          const Status& surveyed, const fb::ClocksT& before) {
        if (!surveyed.ok()) return done(surveyed);
        const std::vector<uint64_t> steps = Targets(leveling, layout, before);
        fb::ClocksT orders;
        for (const fb::Departure& gone : leveling.gone) {
          orders.ranks.push_back(Order(gone.rank(), gone.generation(),
                                       ClockOf(before, gone.rank()).sealed(), fb::Presence::Left));
        }
        for (size_t i = 0; i < leveling.raised.size() && !steps.empty(); ++i) {
          const int rank = leveling.raised[i];
          orders.ranks.push_back(
              Order(rank, 0, steps.at(cluster::WorkerGroup(layout, rank)), fb::Presence::Training));
        }
        call(OpKind::Level, orders, [steps, done](const Status& leveled, const fb::ClocksT& after) {
          if (!leveled.ok()) return done(leveled);
          done(Leveling::Leveled{after, steps});
        });
      });
}

}  // namespace gradwire::ps
