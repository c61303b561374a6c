#include "base/vitals.h"

#include <utility>

namespace gradwire {

Vitals::Vitals(World& world, Role role)
    : world_(world),
      skipped_(world.clock.skipped()),
      alive_due_(role == Role::kScheduler ? world.clock.Now() : kNever) {
  world_.stats.resident_bytes.Set(world_.memory.Resident());
}

void Vitals::Check() {
  const Time now = world_.clock.Now();
  const Duration skipped = world_.clock.skipped();
  const Duration paused = skipped - std::exchange(skipped_, skipped);
  if (paused >= std::chrono::seconds(1)) world_.log.Info("paused", {{"for", paused}});
  if (now >= alive_due_) {
    alive_due_ = now + kAliveInterval;
    world_.log.Info("alive", {{"next", kAliveInterval}});
  }
  CheckMemory();
  world_.disk_watch.Check();
}

// The kernel kills without warning, so memory_low is the only line that will explain such a death.
void Vitals::CheckMemory() {
  const uint64_t resident = world_.memory.Resident();
  const bool grown = resident > world_.stats.resident_bytes.value();
  world_.stats.resident_bytes.Set(resident);
  if (!grown && !memory_low_) return;
  const FreeMemory free = world_.memory.Free();
  // The warning starts and ends at different levels, so that hovering near one fills no log.
  const bool low = free.bytes < free.limit / (memory_low_ ? 8 : 16) + free.reserve();
  if (std::exchange(memory_low_, low) == low) return;
  if (low) {
    world_.log.Warn("memory_low", {{"cause", free.ToString()}, {"resident_bytes", resident}});
  } else {
    world_.log.Info("memory_freed");
  }
}

}  // namespace gradwire
