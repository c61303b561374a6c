// Running several nodes of one process side by side.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "gradwire/node.h"

namespace gradwire::internal {

// The nodes share one ZeroMQ context. `prepare` may be empty.
Result<std::vector<std::unique_ptr<Node>>> CreateNodes(const std::vector<Config>& configs,
                                                       const std::function<void(Node&)>& prepare);
// Makes every node listen, so that none waits in Start for a neighbour that could not.
Status LaunchNodes(const std::vector<std::unique_ptr<Node>>& nodes);

std::vector<Node*> Pointers(const std::vector<std::unique_ptr<Node>>& nodes);

// Runs `work` for the first node on this thread, and for each other on its own. Returns the failure
// that caused the others, if there is one.
Status OnThreads(const std::vector<Node*>& nodes, const std::function<Status(Node&)>& work);

// A failure or an exception aborts the job, so that nobody is left waiting for this node.
Status WorkOrAbort(Node& node, const std::function<Status(Node&)>& work);

}  // namespace gradwire::internal
