// A node's identity, the scheduler's services, steps and checkpoints.
#include "bindings.h"
#include "future.h"

namespace gradwire::python {
namespace {

nb::dict DescribeCounters(const NodeHandle& handle) {
  const Counters counters = handle.Call(std::mem_fn(&Node::counters));
  nb::dict dict;
  dict["requests_sent"] = counters.requests_sent;
  dict["requests_received"] = counters.requests_received;
  dict["bytes_sent"] = counters.bytes_sent;
  dict["bytes_received"] = counters.bytes_received;
  dict["dropped_messages"] = counters.dropped_messages;
  dict["retries"] = counters.retries;
  dict["pending_calls"] = counters.pending_calls;
  dict["step"] = counters.step;
  dict["rows"] = counters.rows;
  dict["table_bytes"] = counters.table_bytes;
  dict["resident_bytes"] = counters.resident_bytes;
  return dict;
}

// Binds a method of Node whose arguments are all text.
template <typename... Text>
auto Checked(Status (Node::*method)(Text...)) {
  return [method](const NodeHandle& handle, Text... text) {
    OrThrow(handle.Call([&](Node& node) { return (node.*method)(text...); }));
  };
}

auto FromSite(Status (Node::*method)(CallSite)) {
  return [method](const NodeHandle& handle, std::string_view site) {
    OrThrow(handle.Call([&](Node& node) { return (node.*method)(CallSite(site)); }));
  };
}

template <typename Value>
auto Getter(Value (Node::*method)() const) {
  return [method](const NodeHandle& handle) { return handle.Call(std::mem_fn(method)); };
}

void Barrier(const NodeHandle& handle, const std::string& name, std::string_view role,
             std::optional<int> group, bool everyone, Timeout timeout, std::string_view site) {
  const Collective collective{name, ToRole(role), group, everyone, ToDuration(timeout)};
  OrThrow(handle.Call([&](Node& node) { return node.Barrier(collective, CallSite(site)); }));
}

nb::list AllGather(const NodeHandle& handle, const nb::bytes& value, const std::string& name,
                   std::string_view role, std::optional<int> group, bool everyone, Timeout timeout,
                   std::string_view site) {
  const Collective collective{name, ToRole(role), group, everyone, ToDuration(timeout)};
  const Buffer own = ToBuffer(value);
  const auto gather = [&](Node& node) { return node.AllGather(own, collective, CallSite(site)); };
  return ToList(handle.Call(gather).value());
}

void OnEvent(const NodeHandle& handle, nb::object listener) {
  auto post = [mailbox = handle.process->mailbox(),
               held = Hold(std::move(listener))](const Event& event) {
    mailbox->Post([held, event] {
      CallPython(*held, nb::make_tuple(ToStr(ToString(event.kind)), event.node.ToString(),
                                       ToStr(event.name), ToBytes(event.payload)));
    });
  };
  OrThrow(handle.Call([&](Node& node) {
    node.OnEvent(std::move(post));
    return Status();
  }));
}

// The library holds a write's id until its callback has run, so the step itself may miss a lost
// write. Callbacks run in order, so once the step's future is done, CheckWrites finds that write.
void Step(const NodeHandle& handle, const nb::bytes& state) {
  const Buffer bytes = ToBuffer(state);
  Future(handle, {}, [&](Node& node, CallOptions options) {
    return node.StepAsync(bytes, std::move(options));
  }).Get();
  OrThrow(handle.Call(std::mem_fn(&Node::CheckWrites)));
}

void SetStateParts(const NodeHandle& handle, const std::map<std::string, nb::bytes>& given,
                   bool with_step) {
  StateParts parts;
  for (const auto& [name, bytes] : given) parts[name] = ToBuffer(bytes);
  const StateFrom from = with_step ? StateFrom::kEndOfStep : StateFrom::kNow;
  OrThrow(handle.Call([&](Node& node) { return node.SetStateParts(parts, from); }));
}

nb::list ListTables(const NodeHandle& handle) {
  nb::list list;
  for (const TableInfo& table : handle.Call(std::mem_fn(&Node::Tables)).value())
    list.append(nb::make_tuple(ToStr(table.name), table.dense, table.floats, table.restored));
  return list;
}

}  // namespace

void BindIdentity(nb::class_<NodeHandle>& node) {
  node.def("role", [](const NodeHandle& handle) { return ToString(Getter(&Node::role)(handle)); })
      .def("rank", Getter(&Node::rank))
      .def("group", Getter(&Node::group))
      .def("address", Getter(&Node::address))
      .def("num_workers", Getter(&Node::num_workers))
      .def("num_servers", Getter(&Node::num_servers))
      .def("cluster_state",
           [](const NodeHandle& handle) { return ToString(Getter(&Node::cluster_state)(handle)); })
      .def("hosts",
           [](const NodeHandle& handle, std::string_view name) {
             return handle.Call([role = ToRole(name)](Node& own) { return own.Hosts(role); });
           })
      .def("counters", DescribeCounters)
      .def("leave", Checked(&Node::Leave))
      .def("abort", [](const NodeHandle& handle, std::string_view reason) {
        OrThrow(handle.Call([&](Node& own) {
          own.Abort(reason);
          return Status();
        }));
      });
}

void BindServices(nb::class_<NodeHandle>& node) {
  node.def("barrier", Barrier, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("all_gather", AllGather, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("put_metadata",
           [](const NodeHandle& handle, std::string_view key, const nb::bytes& value) {
             const Buffer bytes = ToBuffer(value);
             OrThrow(handle.Call([&](Node& own) { return own.PutMetadata(key, bytes); }));
           })
      .def("get_metadata",
           [](const NodeHandle& handle, std::string_view key) {
             return ToBytes(handle.Call([&](Node& own) { return own.GetMetadata(key); }).value());
           })
      .def("delete_metadata", Checked(&Node::DeleteMetadata))
      .def("register_route",
           [](const NodeHandle& handle, std::string_view actor, std::string_view to, bool replace) {
             OrThrow(
                 handle.Call([&](Node& own) { return own.RegisterRoute(actor, to, {replace}); }));
           })
      .def("lookup_route",
           [](const NodeHandle& handle, std::string_view actor, double timeout) {
             const Duration limit = *ToDuration(timeout);
             return ToStr(
                 handle.Call([&](Node& own) { return own.LookupRoute(actor, limit); }).value());
           })
      .def("delete_route", Checked(&Node::DeleteRoute))
      .def("on_event", OnEvent)
      .def("broadcast_event",
           [](const NodeHandle& handle, std::string_view name, const nb::bytes& payload) {
             const Buffer bytes = ToBuffer(payload);
             OrThrow(handle.Call([&](Node& own) { return own.BroadcastEvent(name, bytes); }));
           });
}

void BindTraining(nb::class_<NodeHandle>& node) {
  const auto to_path = [](const nb::bytes& path) { return std::string(path.c_str(), path.size()); };
  node.def("step", Step)
      .def("steps", Getter(&Node::steps))
      .def("set_state_parts", SetStateParts)
      .def("gradient_norm",
           [](const NodeHandle& handle, double order, double extra) {
             return handle.Call([&](Node& own) { return own.GradientNorm(order, extra); }).value();
           })
      .def("tables", ListTables)
      .def("drop_table", Checked(&Node::DropTable))
      .def("align", FromSite(&Node::Align))
      .def("merge_groups", FromSite(&Node::MergeGroups))
      .def("save",
           [=](const NodeHandle& handle, const nb::bytes& folder, const nb::bytes& state) {
             std::string checkpoint;
             OrThrow(handle.Call([&, path = to_path(folder), bytes = ToBuffer(state)](Node& own) {
               return own.Save(path, bytes, &checkpoint);
             }));
             return nb::bytes(checkpoint.data(), checkpoint.size());
           })
      .def("save_async",
           [=](const NodeHandle& handle, const nb::bytes& folder, const nb::bytes& state) {
             return Future(
                 handle, {},
                 [path = to_path(folder), bytes = ToBuffer(state)](Node& own, CallOptions options) {
                   return own.SaveAsync(path, bytes, std::move(options));
                 });
           })
      .def("restore", [=](const NodeHandle& handle, const nb::bytes& folder) {
        const Restored restored =
            handle.Call([path = to_path(folder)](Node& own) { return own.Restore(path); }).value();
        nb::dict parts;
        for (const auto& [name, bytes] : restored.parts) parts[ToStr(name)] = ToBytes(bytes);
        return nb::make_tuple(restored.step, ToBytes(restored.state), parts);
      });
}

}  // namespace gradwire::python
