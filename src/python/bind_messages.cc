#include "bindings.h"
#include "future.h"

namespace gradwire::python {
namespace {

void Handle(const NodeHandle& handle, const std::string& name, nb::object handler) {
  auto post = [mailbox = handle.process->mailbox(),
               held = Hold(std::move(handler))](Request request) {
    mailbox->Post([held, request = std::move(request)] {
      CallPython(*held, nb::make_tuple(Request(request)));
    });
  };
  handle.Call(&Node::Handle, name, std::move(post));
}

Future SendToActor(const NodeHandle& handle, const std::string& actor, std::string_view name,
                   const nb::bytes& payload, Timeout timeout) {
  return {handle, {timeout}, [&, bytes = ToBuffer(payload)](Node& node, CallOptions options) {
            return node.SendMessageAsync(ActorId{actor}, name, bytes, std::move(options));
          }};
}

Future Broadcast(const NodeHandle& handle, std::string_view role, std::string_view name,
                 const nb::bytes& payload, Timeout timeout) {
  return {handle, {timeout}, &Node::BroadcastAsync, ToRole(role), name, ToBuffer(payload)};
}

Future Scatter(const NodeHandle& handle, const std::vector<std::string>& targets,
               std::string_view name, const std::vector<nb::bytes>& payloads, Timeout timeout) {
  std::vector<Message> messages;
  messages.reserve(targets.size());
  for (size_t i = 0; i < targets.size(); ++i) {
    messages.push_back({NodeId::Parse(targets[i]).value(), ToBuffer(payloads.at(i))});
  }
  return {handle, {timeout}, [&](Node& node, CallOptions options) {
            return node.SendMessageAsync(std::move(messages), name, std::move(options));
          }};
}

Future Send(const NodeHandle& handle, std::string_view peer, const nb::bytes& payload,
            Timeout timeout) {
  return {handle, {timeout}, &Node::SendAsync, NodeId::Parse(peer).value(), ToBuffer(payload)};
}

Future Receive(const NodeHandle& handle, std::string_view peer, Timeout timeout) {
  return {handle, {timeout}, &Node::ReceiveAsync, NodeId::Parse(peer).value()};
}

void FailRequest(const Request& request, std::string_view code_name, std::string message) {
  auto code = static_cast<uint8_t>(Code::kInvalidArgument);
  while (Code{code} != Code::kInternal && ToString(Code{code}) != code_name) ++code;
  const Unlocked unlocked;
  request.Fail({Code{code}, std::move(message)});
}

}  // namespace

void BindMessages(nb::module_& module, nb::class_<NodeHandle>& node) {
  nb::class_<Request>(module, "Request")
      .def("sender", [](const Request& request) { return request.sender().ToString(); })
      .def("payload", [](const Request& request) { return ToBytes(request.payload()); })
      .def("reply",
           [](const Request& request, const nb::bytes& payload) {
             const Buffer bytes = ToBuffer(payload);
             const Unlocked unlocked;
             request.Reply(bytes);
           })
      .def("fail", FailRequest);

  const auto arg = nb::arg();
  const auto timeout = nb::arg().none();
  node.def("handle", Handle)
      .def("scatter", Scatter, arg, arg, arg, timeout)
      .def("send_to_actor", SendToActor, arg, arg, arg, timeout)
      .def("broadcast", Broadcast, arg, arg, arg, timeout)
      .def("send", Send, arg, arg, timeout)
      .def("receive", Receive, arg, timeout);
}

}  // namespace gradwire::python
