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

template <typename Kind>
struct TableHandle {
  // An asynchronous method of the table. The arguments given with it choose among its overloads.
  template <typename... Args>
  using Method = std::type_identity_t<RequestId (Kind::*)(Args..., CallOptions) const>;

  // Begins a call, which holds `borrowed` until it completes.
  template <typename... Args>
  Future Read(std::shared_ptr<void> borrowed, Method<Args...> method, Args&&... args) const {
    return {node, Future::Options{.borrowed = std::move(borrowed)},
            [&](Node&, CallOptions options) {
              return (table.*method)(std::forward<Args>(args)..., std::move(options));
            }};
  }
  // As Read, but throws at once if an earlier write has been lost.
  template <typename... Args>
  Future Write(std::shared_ptr<void> borrowed, Method<Args...> method, Args&&... args) const {
    return {node, Future::Options{.borrowed = std::move(borrowed)},
            [&](Node& own, CallOptions options) {
              OrThrow(own.CheckWrites());
              return (table.*method)(std::forward<Args>(args)..., std::move(options));
            }};
  }
  // Runs a blocking method of the table without the GIL.
  auto Call(auto method, const auto&... args) const {
    return node.Call([&](Node&) { return (table.*method)(args...); });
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
             new (self) Handle{node, node.Call(Kind::Open, called, read(dict)).value()};
           })
      .def("set_learning_rate",
           [](const Handle& self, double lr) { OrThrow(self.Call(&Table::SetLearningRate, lr)); })
      .def("tune",
           [](const Handle& self, nb::handle optimizer, uint64_t adam_steps) {
             const Tuning tuning = ToTuning(optimizer, adam_steps);
             return self.Write({}, &Table::TuneAsync, tuning);
           })
      .def("tuning",
           [](const Handle& self) {
             return DescribeTuning(self.Call(&Table::CurrentTuning).value());
           })
      .def("usage", [](const Handle& self) {
        nb::list list;
        for (const TableUsage& usage : self.Call(&Table::Usage).value()) {
          list.append(nb::make_tuple(usage.server.ToString(), usage.rows, usage.bytes));
        }
        return list;
      });
  return type;
}

void Scan(const Sparse& self, nb::handle visit) {
  OrThrow(self.Call(&SparseTable::Scan, [&](SparseTable::Keys keys, std::span<const float> values) {
    const Relocked locked;
    CallPython(visit, nb::make_tuple(nb::bytearray(keys.data(), keys.size_bytes()),
                                     nb::bytearray(values.data(), values.size_bytes())));
  }));
}

// Binds a write whose keys and floats are copied before the call returns.
auto Copying(Sparse::Method<SparseTable::Keys, std::span<const float>> write) {
  return [write](const Sparse& self, const KeyArray& keys, const Input& floats) {
    return self.Write({}, write, SpanOf(keys), SpanOf(floats));
  };
}

void BindSparse(nb::module_& module) {
  BindTable<SparseTable>(module, "SparseTable", ToSparseOptions)
      .def("pull",
           [](const Sparse& self, const KeyArray& keys, const Output& out) {
             return self.Read(Hold(out), &SparseTable::PullAsync, SpanOf(keys), SpanOf(out));
           })
      .def("push", Copying(&SparseTable::PushAsync))
      .def("push_pull",
           [](const Sparse& self, const KeyArray& keys, const Input& gradients, const Output& out) {
             return self.Write(Hold(out), &SparseTable::PushPullAsync, SpanOf(keys),
                               SpanOf(gradients), SpanOf(out));
           })
      .def("set", Copying(&SparseTable::SetAsync))
      .def("erase",
           [](const Sparse& self, const KeyArray& keys) {
             return self.Write({}, &SparseTable::EraseAsync, SpanOf(keys));
           })
      .def("offer", Copying(&SparseTable::OfferAsync))
      .def("checksum", [](const Sparse& self) { return self.Call(&SparseTable::Checksum).value(); })
      .def("scan", Scan);
}

// Binds a write that borrows its floats until it completes.
auto Borrowing(Dense::Method<std::span<const float>> write) {
  return [write](const Dense& self, const Input& values) {
    return self.Write(Hold(values), write, SpanOf(values));
  };
}

void BindDense(nb::module_& module) {
  BindTable<DenseTable>(module, "DenseTable", ToDenseOptions)
      .def("pull",
           [](const Dense& self, const Output& out) {
             return self.Read(Hold(out), &DenseTable::PullAsync, SpanOf(out));
           })
      // A Buffer may still be read after a cancelled call, and a borrowed array may not.
      .def("push", Borrowing(&DenseTable::PushAsync))
      .def("push_pull",
           [](const Dense& self, const Input& gradient, const Output& out) {
             auto both = std::make_shared<std::array<std::shared_ptr<void>, 2>>();
             *both = {Hold(gradient), Hold(out)};
             return self.Write(std::move(both), &DenseTable::PushPullAsync, SpanOf(gradient),
                               SpanOf(out));
           })
      .def("set", Borrowing(&DenseTable::SetAsync))
      .def("offer", Borrowing(&DenseTable::OfferAsync))
      .def("edit", Borrowing(&DenseTable::EditAsync))
      .def_static("find", [](const NodeHandle& node, std::string_view name) {
        return Dense{node, node.Call(DenseTable::Find, name).value()};
      });
}

}  // namespace

void BindTables(nb::module_& module) {
  BindSparse(module);
  BindDense(module);
}

}  // namespace gradwire::python
