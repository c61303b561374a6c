#pragma once

#include <memory>

#include "base/thread.h"
#include "rpc/driver.h"
#include "rpc/endpoint.h"
#include "system/context.h"

namespace gradwire::internal {

// A loop with its endpoint and its thread. The thread runs from construction on.
struct LoopThread {
  static Result<std::unique_ptr<LoopThread>> Create(Context& context, net::LinkPolicy links = {}) {
    GW_ASSIGN(auto transport, context.network->NewTransport(context.log, links));
    try {
      return std::make_unique<LoopThread>(context, std::move(transport));
    } catch (const std::system_error& error) {
      return ThreadRefused(error);
    }
  }
  LoopThread(Context& context, std::unique_ptr<net::Transport> transport)
      : loop(context.clock, std::move(transport)),
        endpoint(loop, context.world, context.identity) {}

  // Returns the port that was bound.
  Result<uint16_t> Listen(const Address& address, net::Audience audience) {
    return driver.Run([&] { return loop.transport().Listen(address, audience); });
  }

  rpc::Loop loop;
  rpc::Endpoint endpoint;
  rpc::Driver driver{loop};
};

}  // namespace gradwire::internal
