#include "node/routes.h"

#include "node/runtime.h"
#include "wire/codec.h"

namespace gradwire::internal {

cluster::Question AboutRoute(rpc::Method method, std::string_view actor, Duration timeout,
                             std::string_view address, bool replace) {
  fb::ItemT item;
  item.name = actor;
  item.value = wire::ToBytes(address);
  item.replace = replace;
  return {method, wire::Pack(item), "route", item.name, timeout};
}

const fb::RouteFoundT* Routes::Cached(const std::string& actor) const {
  const auto found = cache_.find(actor);
  return found == cache_.end() ? nullptr : &found->second;
}

Status Routes::Find(const OperationPtr& operation, const std::string& actor, Duration timeout,
                    size_t bytes, Found found) {
  // A pending question costs this much on the node and on the scheduler.
  constexpr size_t kQuestionBytes = 4096;
  GW_RETURN_IF_ERROR(CheckName("an actor id", actor));
  GW_RETURN_IF_ERROR(runtime_.CheckRunning());
  if (const fb::RouteFoundT* route = Cached(actor)) {
    found(*route);
    return {};
  }
  waiting_bytes_ += bytes + kQuestionBytes;
  waiting_[{actor, operation->number}] = {operation, bytes + kQuestionBytes, std::move(found)};
  operation->cancel =
      runtime_.Ask(AboutRoute(rpc::Method::LookupRoute, actor, timeout),
                   [this, actor, number = operation->number](const Result<Buffer>& answer) {
                     OnAnswer(actor, number, answer);
                   });
  return {};
}

void Routes::OnAnswer(const std::string& actor, uint64_t number, const Result<Buffer>& answer) {
  const auto route = answer.ok() ? wire::Unpack<fb::RouteFoundT>(answer->text()) : answer.status();
  if (route.ok()) cache_[actor] = *route;
  auto next = waiting_.lower_bound({actor, route.ok() ? 0 : number});
  while (next != waiting_.end() &&
         next->first <= std::pair(actor, route.ok() ? UINT64_MAX : number)) {
    const auto entry = waiting_.extract(next++);
    const auto& [operation, bytes, found] = entry.mapped();
    waiting_bytes_ -= bytes;
    if (!route.ok()) {
      runtime_.operations->Settle(operation,
                                  {route.status().code(), std::string(route.status().message())});
    } else if (const auto cancel = std::exchange(operation->cancel, {})) {
      cancel({Code::kCancelled, "another look-up has found the route"});
      found(cache_[actor]);
    }
  }
}

}  // namespace gradwire::internal
