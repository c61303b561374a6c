// Every table call is a Future here. The package waits for it, or hands it to the user.
#include "bindings.h"
#include "gradwire/table_batch.h"
#include "table_handle.h"
#include "table_options.h"

namespace gradwire::python {
namespace {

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
  OrThrow(self.Call(&SparseTable::Scan, PageVisitor{visit}));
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
      .def("keep",
           [](const Sparse& self, const KeyArray& keys) {
             return self.Write({}, &SparseTable::KeepAsync, SpanOf(keys));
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

// A TableBatch, with the arrays that its entries refer to.
struct Batch {
  explicit Batch(const NodeHandle& handle) : node(handle), entries(*handle.node) {}

  template <typename T>
  std::span<T> Keep(const Array<T>& array) {
    arrays.emplace_back(array);
    return SpanOf(array);
  }

  NodeHandle node;
  TableBatch entries;
  std::vector<nb::ndarray<nb::ro>> arrays;
  bool writes = false;
};

void BindBatch(nb::module_& module) {
  nb::class_<Batch>(module, "TableBatch")
      .def(nb::init<const NodeHandle&>())
      .def("pull_rows",
           [](Batch& self, const Sparse& table, const KeyArray& keys, const Output& out) {
             self.entries.Pull(table.table, self.Keep(keys), self.Keep(out));
           })
      .def("pull", [](Batch& self, const Dense& table,
                      const Output& out) { self.entries.Pull(table.table, self.Keep(out)); })
      .def("push_rows",
           [](Batch& self, const Sparse& table, const KeyArray& keys, const Input& gradients,
              const std::optional<Array<const uint32_t>>& counts) {
             self.entries.Push(table.table, self.Keep(keys), self.Keep(gradients),
                               counts ? self.Keep(*counts) : std::span<const uint32_t>());
             self.writes = true;
           })
      .def("push",
           [](Batch& self, const Dense& table, const Input& gradient) {
             self.entries.Push(table.table, self.Keep(gradient));
             self.writes = true;
           })
      .def("run", [](const Batch& self) {
        return Future(self.node, {.borrowed = Hold(self.arrays)},
                      [&](Node& own, CallOptions options) {
                        if (self.writes) OrThrow(own.CheckWrites());
                        return self.entries.RunAsync(std::move(options));
                      });
      });
}

// Returns the index of the first value that is neither bytes nor text that UTF-8 can hold, if any.
std::optional<size_t> HashIds(const nb::list& values, const Array<uint64_t>& out) {
  const std::span<uint64_t> ids = SpanOf(out);
  for (size_t index = 0; index < ids.size(); ++index) {
    const nb::object value = values[index];
    std::string_view bytes;
    if (nb::bytes raw; nb::try_cast(value, raw)) {
      bytes = {raw.c_str(), raw.size()};
    } else if (!nb::try_cast(value, bytes)) {
      return index;
    }
    ids[index] = HashId(bytes);
  }
  return std::nullopt;
}

}  // namespace

void BindTables(nb::module_& module) {
  BindSparse(module);
  BindDense(module);
  BindBatch(module);
  module.def("hash_ids", HashIds);
}

}  // namespace gradwire::python
