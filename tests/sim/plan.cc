#include "sim/plan.h"

#include <algorithm>

namespace gradwire::sim {
namespace {

Config DrawConfig(Random& random, const Tables& tables) {
  const int groups =
      !tables.synchronous && tables.staleness == 0 && !tables.churn && random.Chance(0.6) ? 2 : 1;
  Config config{.workers = groups * random.Between(1, 4 - groups),
                .servers = groups * random.Between(1, 6 - 2 * groups),
                .partitions = random.Between(1, 5),
                .worker_groups = groups,
                .server_groups = groups,
                .sync_freq = random.Between(1, 4),
                .lanes = random.Between(1, 2),
                .start_timeout = kLostTimeout,
                .heartbeat_timeout = kHeartbeatTimeout,
                .lost_timeout = kLostTimeout,
                .checkpoint_keep = 0};
  // The other jobs have the default failure settings.
  if (random.Chance(0.85)) {
    config.replicas = random.Between(1, 4);
    config.replicas = std::min(config.replicas, random.Between(2, 3));
    config.on_worker_loss = random.Chance(0.75) ? WorkerLoss::kWait : WorkerLoss::kDrop;
    config.recovery_path = "/state";
  }
  if (random.Chance(config.recovery_path.empty() ? 0.7 : 0.3)) {
    config.checkpoint_dir = kCheckpoints;
    config.checkpoint_interval = std::chrono::milliseconds(random.Between(200, 700));
    config.checkpoint_incremental = random.Chance(0.7);
  }
  return config;
}

FloatType DrawStorage(Random& random) { return static_cast<FloatType>(random.Between(0, 2)); }

store::Spec DrawChurn(Random& random) {
  SparseOptions options{.optimizer = RowwiseAdagrad{},
                        .init = Normal{},
                        .admit_after = static_cast<uint32_t>(random.Between(1, 2)),
                        .storage = DrawStorage(random)};
  if (random.Chance(0.4)) options.evict_idle_steps = random.Between(1, 2);
  if (random.Chance(0.5))
    options.evict_idle_time = std::chrono::milliseconds(random.Between(50, 3000));
  if (random.Chance(0.7)) {
    options.max_bytes = random.Between(6000, 12000);
    options.evict_at_cap = true;
    options.evict_by = random.Chance(0.6) ? EvictBy::kFrequency : EvictBy::kAge;
  }
  return store::Spec::Sparse("churn", options);
}

void DrawSteps(Random& random, Plan& plan) {
  using enum Plan::Ending;
  plan.ending = random.Chance(0.3) ? kFinish : random.Chance(0.5) ? kSave : kAlignAndSave;
  if (plan.tables.synchronous && plan.config.workers > 1 && random.Chance(0.02))
    plan.ending = kCircle;
  const uint64_t least = plan.first_step + random.Between(3, 7);
  const int spread = plan.ending == kSave ? random.Between(0, 1) : 3;
  for (int rank = 0; rank < plan.config.workers; ++rank)
    plan.last_steps.push_back(least + random.Between(0, spread));
  if (plan.ending == kCircle) plan.last_steps[0] = plan.last_steps[1] + 2;
  const auto any_step = [&] { return least - random.Between(1, 3); };
  if (random.Chance(0.02)) plan.slow_step = any_step();
  if (plan.tables.capped) {
    plan.flood_step = any_step();
  } else if (plan.tables.synchronous && random.Chance(0.2)) {
    // The first Restore of a restarted worker is taken for the one that its program begins with.
    plan.restores = true;
    const uint64_t from = least - 1;
    plan.rollback = {StrCat("/rollback-", random.Next() % 1000000000), from - random.Between(1, 2),
                     from};
  }
}

}  // namespace

bool Plan::Due(uint64_t every, uint64_t steps) const {
  const uint64_t common = std::ranges::min(last_steps);
  // In an asynchronous job, the workers may have restored different steps.
  const uint64_t first = first_step == 0 || tables.synchronous ? first_step : first_step + 1;
  return every != 0 && steps % every == 0 && steps >= first &&
         (place == Place::kTop ? steps < common : steps <= common);
}

bool Plan::admits_workers() const {
  return config.server_groups == 1 && !rollback && ending != Ending::kCircle &&
         (place == Place::kNowhere || (place == Place::kBottom && tables.synchronous));
}

std::vector<std::string> Plan::Features() const {
  std::vector<std::string> features;
  const auto add = [&](bool drawn, const char* name) {
    if (drawn) features.emplace_back(name);
  };
  add(config.on_worker_loss == WorkerLoss::kFail, "default failure settings");
  add(config.on_worker_loss == WorkerLoss::kDrop, "on_worker_loss drop");
  add(config.server_groups > 1, "server groups");
  add(tables.dense, "dense tables");
  add(tables.storage != FloatType::kFloat32, "synchronous weights in half precision");
  add(tables.churn && tables.churn->keeps_halves(), "rows that come and go in half precision");
  add(tables.churn && tables.churn->counts_uses(), "eviction by frequency");
  add(tables.churn && tables.churn->expires_by_time(), "expiry by time");
  add(place == Place::kTop, "meetings at the top of the loop");
  add(place == Place::kBottom, "meetings at the bottom of the loop");
  return features;
}

Tables DrawTables(Random& random) {
  Tables tables{.dense = random.Chance(0.3), .synchronous = random.Chance(0.7)};
  if (random.Chance(0.25)) tables.staleness = random.Between(1, 2);
  tables.capped = tables.synchronous && random.Chance(0.12);
  if (tables.synchronous && random.Chance(0.4)) tables.storage = DrawStorage(random);
  if (random.Chance(0.3)) tables.churn = DrawChurn(random);
  return tables;
}

Plan DrawPlan(Random& random, const Tables& tables, std::optional<uint64_t> continued) {
  Plan plan{.config = DrawConfig(random, tables),
            .tables = tables,
            .first_step = continued.value_or(0),
            .restores = continued || random.Chance(0.7),
            .opens_first = random.Chance(0.5),
            .greets = random.Chance(0.3),
            .background = random.Chance(0.4),
            .incremental = random.Chance(0.7),
            .gathers = random.Chance(0.5),
            .fumbles = random.Chance(0.3),
            .readers = random.Chance(0.4) ? random.Between(1, 2) : 0};
  if (random.Chance(0.5)) {
    plan.place = random.Chance(0.5) ? Plan::Place::kTop : Plan::Place::kBottom;
    plan.save_every = random.Chance(0.7) ? random.Between(1, 4) : 0;
    plan.meet_every = random.Chance(0.7) ? random.Between(1, 3) : 0;
  }
  DrawSteps(random, plan);
  // A job that stands still for long would spend the simulator's time on saves.
  if (plan.slow_step || plan.ending == Plan::Ending::kCircle) plan.config.checkpoint_interval *= 10;
  return plan;
}

}  // namespace gradwire::sim
