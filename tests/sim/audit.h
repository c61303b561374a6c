// Looking inside the servers and the checkpoints.
#pragma once

#include <string>

#include "sim/job.h"
#include "sim/tables.h"

namespace gradwire::sim {

// Every partition has all the copies that it should, and they have applied the same log.
bool Settled(const Job& job);
// Checks that the replicas of a settled job match, and that there are enough.
void AuditCopies(const Job& job);

// What the primaries of one server group hold.
Contents ReadServers(const Job& job, int group = 0);
// The newest checkpoint under `folder`, or `folder` itself.
Result<Contents> ReadCheckpoint(Disk& disk, const std::string& folder);

}  // namespace gradwire::sim
