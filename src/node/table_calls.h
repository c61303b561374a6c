// From a user's thread to the worker's table client.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "node/runtime.h"
#include "ps/table_call.h"

namespace gradwire::internal {

struct OpenTable {
  OpenTable(Runtime& owner, table::Spec opened) : runtime(owner), spec(std::move(opened)) {}

  Runtime& runtime;
  table::Spec spec;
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

template <typename... Calls>
std::vector<ps::TableCall> ListOf(Calls... calls) {
  std::vector<ps::TableCall> list;
  (list.push_back(std::move(calls)), ...);
  return list;
}

// The scheduler decides whose options came first, so that the partitions cannot disagree. Blocks.
Status CreateTable(Runtime& runtime, const table::Spec& spec);

}  // namespace gradwire::internal
