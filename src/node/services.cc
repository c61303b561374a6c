#include "node/services.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire {
namespace {

// A brief answer has only the first value and the first that differs from it, whatever the size of
// the job.
Result<std::vector<Buffer>> Gather(internal::Runtime& runtime, const Collective& collective,
                                   const Buffer& value, bool brief, CallSite site) {
  GW_RETURN_IF_ERROR(internal::CheckName("a barrier's name", collective.name));
  GW_RETURN_IF_ERROR(internal::CheckValue("a gathered value", value));
  using cluster::RoleBit;
  fb::ArrivalT arrival;
  arrival.name = collective.name;
  arrival.roles = collective.everyone
                      ? RoleBit(Role::kServer) | RoleBit(Role::kWorker)
                      : RoleBit(collective.role.value_or(runtime.context.config.role));
  arrival.group = collective.group.value_or(-1);
  arrival.brief = brief;
  arrival.site = site.id();
  arrival.value = wire::ToBytes(value.text());

  CallOptions options;
  const auto meet = [&](const internal::OperationPtr& operation) {
    GW_RETURN_IF_ERROR(runtime.CheckRunning());
    operation->cancel = runtime.meetings.Meet(
        std::move(arrival), collective.timeout, [operation](const Result<fb::GatheredT>& all) {
          for (size_t i = 0; all.ok() && !operation->settled && i < all->contributions.size(); ++i)
            operation->SetReply(i, Buffer::Copy(wire::ToText(all->contributions[i]->value)));
          operation->operations->Settle(operation, all.status());
        });
    return Status();
  };
  return runtime.operations->Block([&] { return runtime.operations->Begin(options, meet); });
}

}  // namespace

namespace internal {

Result<Buffer> AskAboutItem(Runtime& runtime, rpc::Method method, std::string_view name,
                            const Buffer& value, bool replace) {
  GW_RETURN_IF_ERROR(CheckValue("a value", value));
  fb::ItemT item;
  item.name = name;
  item.value = wire::ToBytes(value.text());
  item.replace = replace;
  return runtime.Ask(
      {method, wire::Pack(item), "scheduler", item.name, runtime.context.config.table_timeout});
}

Status CheckValue(std::string_view what, const Buffer& value) {
  if (value.size() <= limits::kValueBytes) return {};
  return Fail(Code::kInvalidArgument, what, " has at most ", limits::kValueBytes, " bytes, not ",
              value.size(), "; send larger data as a message or keep it in a table");
}

}  // namespace internal

Status Node::Barrier(const Collective& collective, CallSite site) {
  return Gather(*runtime_, collective, {}, /*brief=*/true, site).status();
}

Result<std::vector<Buffer>> Node::AllGather(const Buffer& value, const Collective& collective,
                                            CallSite site) {
  return Gather(*runtime_, collective, value, /*brief=*/false, site);
}

Status Node::PutMetadata(std::string_view key, const Buffer& value) {
  GW_RETURN_IF_ERROR(internal::CheckName("a key", key));
  return internal::AskAboutItem(*runtime_, rpc::Method::PutMetadata, key, value).status();
}

Result<Buffer> Node::GetMetadata(std::string_view key) {
  GW_RETURN_IF_ERROR(internal::CheckName("a key", key));
  return internal::AskAboutItem(*runtime_, rpc::Method::GetMetadata, key);
}

Status Node::DeleteMetadata(std::string_view key) {
  GW_RETURN_IF_ERROR(internal::CheckName("a key", key));
  return internal::AskAboutItem(*runtime_, rpc::Method::DeleteMetadata, key).status();
}

void Node::OnEvent(std::function<void(const Event&)> listener) {
  const auto shared = std::make_shared<std::function<void(const Event&)>>(std::move(listener));
  runtime_->Run([&] { runtime_->event_listeners.push_back(shared); });
}

Status Node::BroadcastEvent(std::string_view name, const Buffer& payload) {
  GW_RETURN_IF_ERROR(internal::CheckName("an event's name", name));
  return internal::AskAboutItem(*runtime_, rpc::Method::BroadcastEvent, name, payload).status();
}

}  // namespace gradwire
