// From a user's thread to the worker's table client.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "client/table_call.h"
#include "node/runtime.h"

namespace gradwire::internal {

struct OpenTable {
  OpenTable(Runtime& owner, store::Spec opened) : runtime(owner), spec(std::move(opened)) {}

  Runtime& runtime;
  store::Spec spec;
  mutable ps::RecentPlans plans;
};

// Runs on the caller's thread, so that sorting and copying rows holds up nobody else.
using MakeCalls = std::function<Result<std::vector<ps::TableCall>>(const ps::Sharding&)>;

// What an operation has to do with writes that fail while nobody waits for them.
enum class Effect : uint8_t {
  kNone,
  kWrite,      // It may be one, and is refused if there has been one.
  kOverwrite,  // Likewise, and a restarted worker leaves it out if its rank has made it.
  kStep,  // It may be one. It is taken in any case, or others would wait, and then reports them.
};

// Submits the calls in order, once there is room, as one operation that ends when all have.
RequestId SubmitCalls(Runtime& runtime, Effect effect, CallOptions options, const MakeCalls& make);
// Blocks.
Status RunCall(Runtime& runtime, Effect effect,
               const std::function<ps::TableCall(const ps::Sharding&)>& make);

// Blocks, and gives each partition's reply.
Result<std::map<uint32_t, Buffer>> Collect(
    Runtime& runtime, Effect effect, const std::function<ps::TableCall(const ps::Sharding&)>& make);
// A reply that is to be an array of `count` numbers.
template <typename Number>
Result<std::span<const Number>> NumbersIn(const Buffer& reply, size_t count) {
  if (reply.size() == count * sizeof(Number)) return reply.as<Number>();
  return Status(Code::kInternal, "a reply has the wrong size");
}

template <typename... Calls>
std::vector<ps::TableCall> ListOf(Calls... calls) {
  std::vector<ps::TableCall> list;
  (list.push_back(std::move(calls)), ...);
  return list;
}

}  // namespace gradwire::internal
