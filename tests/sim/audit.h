// These functions look inside the servers and the checkpoints.
#pragma once

#include <string>

#include "sim/job.h"
#include "sim/tables.h"

namespace gradwire::sim {

// Whether every partition has all its copies, and the copies have applied the same log.
bool Settled(const Job& job);
// Checks that the replicas of a settled job match, and that there are enough.
void AuditCopies(const Job& job);

// Reads the rows that the primaries of one server group hold.
Contents ReadServers(const Job& job, int group = 0);
// Reads the newest checkpoint under `folder`, or `folder` itself.
Result<Contents> ReadCheckpoint(Disk& disk, const std::string& folder);

}  // namespace gradwire::sim
