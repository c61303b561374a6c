// A node's identity, the scheduler's services, steps and checkpoints.
#include "bindings.h"
#include "future.h"

namespace gradwire::python {
namespace {

nb::dict DescribeCounters(const NodeHandle& handle) {
  const Counters counters = handle.Call(&Node::counters);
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
  return [=](const NodeHandle& handle, Text... text) { OrThrow(handle.Call(method, text...)); };
}

auto WithBytes(Status (Node::*method)(std::string_view, const Buffer&)) {
  return [method](const NodeHandle& handle, std::string_view name, const nb::bytes& bytes) {
    OrThrow(handle.Call(method, name, ToBuffer(bytes)));
  };
}

auto FromSite(Status (Node::*method)(CallSite)) {
  return [method](const NodeHandle& handle, std::string_view site) {
    OrThrow(handle.Call(method, CallSite(site)));
  };
}

template <typename Value>
auto Getter(Value (Node::*method)() const) {
  return [method](const NodeHandle& handle) { return handle.Call(method); };
}

void Barrier(const NodeHandle& handle, const std::string& name, std::string_view role,
             std::optional<int> group, bool everyone, Timeout timeout, std::string_view site) {
  const Collective collective{name, ToRole(role), group, everyone, ToDuration(timeout)};
  OrThrow(handle.Call(&Node::Barrier, collective, CallSite(site)));
}

nb::list AllGather(const NodeHandle& handle, const nb::bytes& value, const std::string& name,
                   std::string_view role, std::optional<int> group, bool everyone, Timeout timeout,
                   std::string_view site) {
  const Collective collective{name, ToRole(role), group, everyone, ToDuration(timeout)};
  return ToList(handle.Call(&Node::AllGather, ToBuffer(value), collective, CallSite(site)).value());
}

void OnEvent(const NodeHandle& handle, nb::object listener) {
  auto post = [mailbox = handle.process->mailbox(),
               held = Hold(std::move(listener))](const Event& event) {
    mailbox->Post([held, event] {
      CallPython(*held, nb::make_tuple(ToStr(ToString(event.kind)), event.node.ToString(),
                                       ToStr(event.name), ToBytes(event.payload)));
    });
  };
  handle.Call(&Node::OnEvent, std::move(post));
}

void SetStateParts(const NodeHandle& handle, const std::map<std::string, nb::bytes>& given,
                   bool with_step) {
  StateParts parts;
  for (const auto& [name, bytes] : given) parts[name] = ToBuffer(bytes);
  const StateFrom from = with_step ? StateFrom::kEndOfStep : StateFrom::kNow;
  OrThrow(handle.Call(&Node::SetStateParts, parts, from));
}

nb::list ListTables(const NodeHandle& handle) {
  nb::list list;
  for (const TableInfo& table : handle.Call(&Node::Tables).value())
    list.append(nb::cast(table, nb::rv_policy::copy));
  return list;
}

SaveMode ModeOf(bool incremental) {
  return incremental ? SaveMode::kIncremental : SaveMode::kWhole;
}

nb::bytes Save(const NodeHandle& handle, const nb::bytes& folder, const nb::bytes& state,
               bool incremental) {
  std::string checkpoint;
  OrThrow(
      handle.Call(&Node::Save, ToPath(folder), ToBuffer(state), &checkpoint, ModeOf(incremental)));
  return FromPath(checkpoint);
}

Future SaveAsync(const NodeHandle& handle, const nb::bytes& folder, const nb::bytes& state,
                 bool incremental) {
  return {
      handle, Future::Options(),
      [path = ToPath(folder), own = ToBuffer(state), incremental](Node& node, CallOptions options) {
        return node.SaveAsync(path, own, std::move(options), ModeOf(incremental));
      }};
}

nb::tuple Restore(const NodeHandle& handle, const nb::bytes& folder) {
  const Restored restored = handle.Call(&Node::Restore, ToPath(folder)).value();
  return nb::make_tuple(restored.step, ToBytes(restored.state), ToDict(restored.parts));
}

nb::tuple WarmStart(const NodeHandle& handle, const nb::bytes& folder,
                    const std::optional<TableSources>& tables) {
  const WarmStarted started = handle.Call(&Node::WarmStart, ToPath(folder), tables).value();
  return nb::make_tuple(FromPath(started.checkpoint), started.loaded, started.with_state,
                        started.skipped, started.unused, ToDict(started.parts));
}

}  // namespace

void BindNode(nb::class_<NodeHandle>& node) {
  nb::class_<TableInfo>(node, "TableInfo")
      .def_prop_ro("name", [](const TableInfo& table) { return ToStr(table.name); })
      .def_ro("dense", &TableInfo::dense)
      .def_ro("floats", &TableInfo::floats)
      .def_ro("restored", &TableInfo::restored)
      .def_ro("imported", &TableInfo::imported);
  node.def("role", [](const NodeHandle& handle) { return ToString(handle.Call(&Node::role)); })
      .def("rank", Getter(&Node::rank))
      .def("group", Getter(&Node::group))
      .def("address", Getter(&Node::address))
      .def("num_workers", Getter(&Node::num_workers))
      .def("num_servers", Getter(&Node::num_servers))
      .def("cluster_state",
           [](const NodeHandle& handle) { return ToString(handle.Call(&Node::cluster_state)); })
      .def("hosts", [](const NodeHandle& handle,
                       std::string_view role) { return handle.Call(&Node::Hosts, ToRole(role)); })
      .def("counters", DescribeCounters)
      .def("leave", Checked(&Node::Leave))
      .def("abort", [](const NodeHandle& handle, std::string_view reason) {
        handle.Call(&Node::Abort, reason);
      });

  // The scheduler's services.
  node.def("barrier", Barrier, nb::arg(), nb::arg(), nb::arg().none(), nb::arg(), nb::arg().none(),
           nb::arg())
      .def("all_gather", AllGather, nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg(),
           nb::arg().none(), nb::arg())
      .def("put_metadata", WithBytes(&Node::PutMetadata))
      .def("get_metadata",
           [](const NodeHandle& handle, std::string_view key) {
             return ToBytes(handle.Call(&Node::GetMetadata, key).value());
           })
      .def("delete_metadata", Checked(&Node::DeleteMetadata))
      .def("register_route",
           [](const NodeHandle& handle, std::string_view actor, std::string_view to, bool replace) {
             OrThrow(handle.Call(&Node::RegisterRoute, actor, to, RouteOptions{replace}));
           })
      .def("lookup_route",
           [](const NodeHandle& handle, std::string_view actor, double timeout) {
             return ToStr(handle.Call(&Node::LookupRoute, actor, *ToDuration(timeout)).value());
           })
      .def("delete_route", Checked(&Node::DeleteRoute))
      .def("on_event", OnEvent)
      .def("broadcast_event", WithBytes(&Node::BroadcastEvent));

  // Steps, tables and checkpoints.
  node.def("step",
           [](const NodeHandle& handle, const nb::bytes& state) {
             return Future(handle, {}, &Node::StepAsync, ToBuffer(state));
           })
      .def("check_writes", Checked(&Node::CheckWrites))
      .def("steps", Getter(&Node::steps))
      .def("set_state_parts", SetStateParts)
      .def("gradient_norm",
           [](const NodeHandle& handle, double order, double extra) {
             return handle.Call(&Node::GradientNorm, order, extra).value();
           })
      .def("tables", ListTables)
      .def("drop_table", Checked(&Node::DropTable))
      .def("align", FromSite(&Node::Align))
      .def("merge_groups", FromSite(&Node::MergeGroups))
      .def("save", Save)
      .def("save_async", SaveAsync)
      .def("restore", Restore)
      .def("warm_start", WarmStart, nb::arg(), nb::arg().none());
}

}  // namespace gradwire::python
