#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "cluster/scheduler_client.h"
#include "node/operations.h"
#include "schemas/control_generated.h"

namespace gradwire::internal {

class Runtime;

cluster::Question AboutRoute(rpc::Method method, std::string_view actor, Duration timeout,
                             std::string_view address = {}, bool replace = false);

// The routes that a node has looked up, and the calls that wait for one. For the main loop's owner.
class Routes {
 public:
  using Found = std::function<void(const fb::RouteFoundT&)>;

  explicit Routes(Runtime& runtime) : runtime_(runtime) {}

  // Null unless it is cached.
  const fb::RouteFoundT* Cached(const std::string& actor) const;
  // Calls `found`, perhaps inside this call, or else settles the operation. Those that wait for one
  // actor go on in the order that they came. `bytes` is what `found` holds.
  Status Find(const OperationPtr& operation, const std::string& actor, Duration timeout,
              size_t bytes, Found found);
  uint64_t waiting_bytes() const { return waiting_bytes_; }
  void Forget(const std::string& actor) { cache_.erase(actor); }
  void ForgetAll() { cache_.clear(); }

 private:
  struct Waiting {
    OperationPtr operation;
    size_t bytes;
    Found found;
  };

  void OnAnswer(const std::string& actor, uint64_t number, const Result<Buffer>& answer);

  Runtime& runtime_;
  std::map<std::string, fb::RouteFoundT> cache_;
  std::map<std::pair<std::string, uint64_t>, Waiting> waiting_;  // By actor and operation.
  uint64_t waiting_bytes_ = 0;
};

}  // namespace gradwire::internal
