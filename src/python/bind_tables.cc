// Every table call is a Future here. The package waits for it, or hands it to the user.
#include <nanobind/ndarray.h>

#include "bindings.h"
#include "future.h"
#include "gradwire/table.h"
#include "table_options.h"

namespace gradwire::python {
namespace {

template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using KeyArray = Array<const uint64_t>;
using Input = Array<const float>;
using Output = Array<float>;

template <typename T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

Buffer Share(const Input& values) {
  return {Hold(values), const_cast<float*>(values.data()), values.nbytes()};
}

template <typename Kind>
struct TableHandle {
  // `start(table, options)` begins the call.
  template <typename Start>
  Future Begin(Future::Options options, const Start& start) const {
    return {node, std::move(options),
            [&](Node&, CallOptions call) { return start(table, std::move(call)); }};
  }
  // As Begin, but throws at once if an earlier write has been lost.
  template <typename Start>
  Future BeginWrite(Future::Options options, const Start& start) const {
    return {node, std::move(options), [&](Node& own, CallOptions call) {
              OrThrow(own.CheckWrites());
              return start(table, std::move(call));
            }};
  }

  NodeHandle node;
  Kind table;
};
using Sparse = TableHandle<SparseTable>;
using Dense = TableHandle<DenseTable>;

template <typename Kind, typename Options>
nb::class_<TableHandle<Kind>> BindTable(nb::module_& module, const char* name,
                                        Options (*read)(const nb::dict&)) {
  using Handle = TableHandle<Kind>;
  nb::class_<Handle> type(module, name);
  type.def("__init__",
           [read](Handle* self, const NodeHandle& node, std::string_view called,
                  const nb::dict& dict) {
             const Options options = read(dict);
             new (self) Handle{
                 node,
                 node.Call([&](Node& own) { return Kind::Open(own, called, options); }).value()};
           })
      .def("set_learning_rate",
           [](const Handle& self, double lr) {
             OrThrow(self.node.Call([&](Node&) { return self.table.SetLearningRate(lr); }));
           })
      .def("tune",
           [](const Handle& self, nb::handle optimizer, uint64_t adam_steps) {
             const Tuning tuning = ToTuning(optimizer, adam_steps);
             return self.BeginWrite({}, [&](const auto& table, CallOptions call) {
               return table.TuneAsync(tuning, std::move(call));
             });
           })
      .def("tuning",
           [](const Handle& self) {
             return DescribeTuning(
                 self.node.Call([&](Node&) { return self.table.CurrentTuning(); }).value());
           })
      .def("usage", [](const Handle& self) {
        nb::list list;
        for (const TableUsage& usage :
             self.node.Call([&](Node&) { return self.table.Usage(); }).value()) {
          list.append(nb::make_tuple(usage.server.ToString(), usage.rows, usage.bytes));
        }
        return list;
      });
  return type;
}

void Scan(const Sparse& self, nb::handle visit) {
  OrThrow(self.node.Call([&](Node&) {
    return self.table.Scan([&](SparseTable::Keys keys, std::span<const float> values) {
      const Relocked locked;
      CallPython(visit, nb::make_tuple(nb::bytearray(keys.data(), keys.size_bytes()),
                                       nb::bytearray(values.data(), values.size_bytes())));
    });
  }));
}

// Binds a write whose keys and floats are copied before the call returns.
template <typename Write>
auto Copying(Write write) {
  return [write](const Sparse& self, const KeyArray& keys, const Input& floats) {
    return self.BeginWrite({}, [&](const auto& table, CallOptions call) {
      return (table.*write)(SpanOf(keys), SpanOf(floats), std::move(call));
    });
  };
}

void BindSparse(nb::module_& module) {
  BindTable<SparseTable>(module, "SparseTable", ToSparseOptions)
      .def("pull",
           [](const Sparse& self, const KeyArray& keys, const Output& out) {
             return self.Begin({.borrowed = Hold(out)}, [&](const auto& table, CallOptions call) {
               return table.PullAsync(SpanOf(keys), SpanOf(out), std::move(call));
             });
           })
      .def("push", Copying(&SparseTable::PushAsync))
      .def("push_pull",
           [](const Sparse& self, const KeyArray& keys, const Input& gradients, const Output& out) {
             return self.BeginWrite({.borrowed = Hold(out)},
                                    [&](const auto& table, CallOptions call) {
                                      return table.PushPullAsync(SpanOf(keys), SpanOf(gradients),
                                                                 SpanOf(out), std::move(call));
                                    });
           })
      .def("set", Copying(&SparseTable::SetAsync))
      .def("erase",
           [](const Sparse& self, const KeyArray& keys) {
             return self.BeginWrite({}, [&](const auto& table, CallOptions call) {
               return table.EraseAsync(SpanOf(keys), std::move(call));
             });
           })
      .def("offer", Copying(&SparseTable::OfferAsync))
      .def("checksum",
           [](const Sparse& self) {
             return self.node.Call([&](Node&) { return self.table.Checksum(); }).value();
           })
      .def("scan", Scan);
}

// Binds a write that borrows its floats until it completes.
auto Borrowing(RequestId (DenseTable::*write)(std::span<const float>, CallOptions) const) {
  return [write](const Dense& self, const Input& values) {
    return self.BeginWrite({.borrowed = Hold(values)}, [&](const auto& table, CallOptions call) {
      return (table.*write)(SpanOf(values), std::move(call));
    });
  };
}

void BindDense(nb::module_& module) {
  BindTable<DenseTable>(module, "DenseTable", ToDenseOptions)
      .def("pull",
           [](const Dense& self, const Output& out) {
             return self.Begin({.borrowed = Hold(out)}, [&](const auto& table, CallOptions call) {
               return table.PullAsync(SpanOf(out), std::move(call));
             });
           })
      .def("push",
           [](const Dense& self, const Input& gradient) {
             const Buffer shared = Share(gradient);
             return self.BeginWrite({}, [&](const auto& table, CallOptions call) {
               return table.PushAsync(shared, std::move(call));
             });
           })
      .def("push_pull",
           [](const Dense& self, const Input& gradient, const Output& out) {
             const Buffer shared = Share(gradient);
             return self.BeginWrite(
                 {.borrowed = Hold(out)}, [&](const auto& table, CallOptions call) {
                   return table.PushPullAsync(shared, SpanOf(out), std::move(call));
                 });
           })
      .def("set", Borrowing(&DenseTable::SetAsync))
      .def("offer", Borrowing(&DenseTable::OfferAsync))
      .def("edit", Borrowing(&DenseTable::EditAsync))
      .def_static("find", [](const NodeHandle& node, std::string_view name) {
        return Dense{node,
                     node.Call([&](Node& own) { return DenseTable::Find(own, name); }).value()};
      });
}

}  // namespace

void BindTables(nb::module_& module) {
  BindSparse(module);
  BindDense(module);
}

}  // namespace gradwire::python
