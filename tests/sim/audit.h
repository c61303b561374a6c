// Looking inside the servers and the checkpoints.
#pragma once

#include <functional>
#include <string>

#include "ps/replica.h"
#include "sim/ledger.h"

namespace gradwire::sim {

// Null if the server does not have that copy yet.
using FindReplica = std::function<ps::Replica*(const fb::Copy&, uint32_t partition)>;

// Every partition has all the copies that it should, and they have applied the same log.
bool Settled(const cluster::View& view, const FindReplica& find);

// Checks that replicas match, and each server group's rows against the ledger.
void AuditServers(const cluster::View& view, const FindReplica& find, Ledger& ledger);

// Has the ledger check that a checkpoint holds exactly the step that it names.
void AuditCheckpoint(Disk& disk, const std::string& folder, Ledger& ledger);

}  // namespace gradwire::sim
