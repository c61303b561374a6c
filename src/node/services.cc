#include "node/services.h"

#include "base/limits.h"
#include "wire/codec.h"

namespace gradwire {
namespace internal {

Result<Gathered> Gather(Runtime& runtime, const Collective& collective, const Buffer& value,
                        Extent wanted) {
  GW_RETURN_IF_ERROR(CheckName("a barrier's name", collective.name));
  GW_RETURN_IF_ERROR(CheckValue("a gathered value", value));
  const auto bit = [](Role role) { return static_cast<uint8_t>(1 << static_cast<int>(role)); };
  fb::ArrivalT arrival;
  arrival.name = collective.name;
  arrival.roles = collective.everyone ? bit(Role::kServer) | bit(Role::kWorker)
                                      : bit(collective.role.value_or(runtime.context.config.role));
  arrival.group = collective.group.value_or(-1);
  arrival.brief = wanted == Extent::kBrief;
  arrival.value = wire::ToBytes(value.text());
  const auto answer = runtime.Ask({rpc::Method::Collective, wire::Pack(arrival), "barrier",
                                   collective.name, collective.timeout.value_or(Duration::max())});
  const auto all = answer.ok() ? wire::Unpack<fb::GatheredT>(answer->text()) : answer.status();
  GW_RETURN_IF_ERROR(all);

  const uint32_t self = runtime.Run([&] { return runtime.outlook().self.node; });
  Gathered gathered{.own_index = all->contributions.size()};
  for (const auto& contribution : all->contributions) {
    if (contribution->node == self) gathered.own_index = gathered.values.size();
    gathered.values.push_back(Buffer::Copy(wire::ToText(contribution->value)));
  }
  if (gathered.values.empty()) return Status(Code::kInternal, "the scheduler gathered nothing");
  return gathered;
}

Status Agree(Runtime& runtime, const std::string& name, const Status& own) {
  const auto gathered = Gather(runtime, {.name = name}, PackVerdict(own), Extent::kBrief);
  return gathered.ok() ? FirstFailure(gathered->values) : gathered.status();
}

Buffer PackVerdict(const Status& status) {
  return Buffer::Copy(
      status.ok() ? "" : static_cast<char>(status.code()) + std::string(status.message()));
}

Status FirstFailure(const std::vector<Buffer>& verdicts) {
  for (const Buffer& verdict : verdicts) {
    if (!verdict.empty()) return wire::UnpackStatus(verdict.text()[0], verdict.text().substr(1));
  }
  return {};
}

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

Status Node::Barrier(const Collective& collective) {
  return internal::Gather(*runtime_, collective, {}, internal::Extent::kBrief).status();
}

Result<std::vector<Buffer>> Node::AllGather(const Buffer& value, const Collective& collective) {
  auto gathered = internal::Gather(*runtime_, collective, value);
  GW_RETURN_IF_ERROR(gathered);
  return std::move(gathered->values);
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
