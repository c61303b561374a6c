// What other systems' launchers say about a process. docs/launching.md lists their variables.
#pragma once

#include <string_view>

#include "settings/settings.h"

namespace gradwire {

// A variable's value, trimmed. Empty if it is unset.
std::string_view ValueOf(const Environment& environment, std::string_view name);

// Launchers that give a role: MindSpore, ps-lite and TensorFlow. Each function offers what its
// variables say, and returns whether they describe this process. Where an earlier source has given
// the process another role, only what holds for the whole job is offered.
Result<bool> OfferMindSpore(const Environment& environment, Settings& settings);
Result<bool> OfferDmlc(const Environment& environment, Settings& settings);
Result<bool> OfferTfConfig(const Environment& environment, Settings& settings);
// Offers MindSpore's default of no servers. Call it after the sources that may give a count.
Status OfferNoMindSporeServers(const Environment& environment, Settings& settings);

// Launchers that give only a task's number: torchrun, MPI, Slurm and Kubernetes. Works out the
// counts and this task's place. Call it after every other source, since it builds on them.
Status OfferTask(const Environment& environment, Settings& settings);

// If torchrun's first tasks have become servers, changes torchrun's variables so that a worker's
// torch.distributed waits for the workers alone.
Environment WithoutServerRanks(Environment environment, const Settings& settings);

}  // namespace gradwire
