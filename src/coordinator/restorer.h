#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/client.h"
#include "scheduler/scheduler.h"

namespace gradwire::ps {

// The scheduler's part in a restore or a warm start; see worker/restore.h. Each time that the
// workers meet, it either divides the files among them afresh, or finds that the same workers have
// loaded all the files and switches the partitions to the restored model.
class Restorer {
 public:
  using Participants = std::vector<scheduler::Meetings::Participant>;

  // `client` must be set before Host is called.
  Restorer(scheduler::Scheduler& scheduler, std::optional<Client>& client)
      : scheduler_(scheduler), journal_(scheduler.journal()), client_(client) {}

  void Host(const Participants& participants, const scheduler::Meetings::Conclude& conclude);

 private:
  fb::ConclusionT PlanAttempt(const Participants& participants);
  void Switch(const Participants& participants, const scheduler::Meetings::Conclude& conclude);
  void Overlay(const Participants& participants, const scheduler::Meetings::Conclude& conclude);
  fb::ConclusionT End(const Status& result);

  scheduler::Scheduler& scheduler_;
  scheduler::Journal& journal_;
  std::optional<Client>& client_;
  uint32_t attempts_ = 0;
};

}  // namespace gradwire::ps
