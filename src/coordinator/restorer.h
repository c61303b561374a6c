#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/client.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// The scheduler's part in a restore; see Restore. Each time that the workers meet, it either deals
// the files out afresh, or finds that the same workers have loaded them all and switches the
// partitions over.
class Restorer {
 public:
  using Participants = std::vector<scheduler::Meetings::Participant>;

  // `client` is set before the first call.
  Restorer(scheduler::Scheduler& scheduler, std::optional<Client>& client)
      : scheduler_(scheduler), journal_(scheduler.journal()), client_(client) {}

  void Host(const Participants& participants, const scheduler::Meetings::Conclude& conclude);

 private:
  fb::ConclusionT Deal(const Participants& participants);
  void Switch(const Participants& participants, const scheduler::Meetings::Conclude& conclude);
  fb::ConclusionT End(const Status& result);

  scheduler::Scheduler& scheduler_;
  scheduler::Journal& journal_;
  std::optional<Client>& client_;
  uint32_t attempts_ = 0;
  // The attempt that is under way, or 0, and how many workers share its files.
};

}  // namespace gradwire::ps
