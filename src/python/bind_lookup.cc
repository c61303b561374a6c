// The package gives a Feature or a Bags as a tuple of its fields, with `mean` for the pooling.
#include <nanobind/stl/tuple.h>

#include <algorithm>

#include "bindings.h"
#include "gradwire/lookup.h"
#include "table_handle.h"

namespace gradwire::python {
namespace {

using GivenFeature = std::tuple<size_t, KeyArray, std::optional<uint64_t>>;
using GivenBags =
    std::tuple<size_t, std::optional<Array<const int64_t>>, bool, std::optional<Input>>;
template <typename Float>
using Matrix = nb::ndarray<Float, nb::ndim<2>, nb::device::cpu>;

struct LookupHandle {
  // Runs `work` without the GIL, while the node, if there is one, stays alive.
  auto Call(const auto& work) {
    return node ? node->Call([&](Node&) { return work(); }) : WithoutGil(work);
  }

  std::optional<NodeHandle> node;  // A reader's lookup has none.
  Lookup lookup;
};

template <typename Float>
BagRows<Float> RowsOf(const Matrix<Float>& matrix) {
  if (matrix.size() == 0) return {};
  if (matrix.stride(0) < 0 || (matrix.shape(1) > 1 && matrix.stride(1) != 1))
    throw Error({Code::kInvalidArgument, "the floats of a row must lie side by side"});
  const auto stride = static_cast<size_t>(matrix.stride(0));
  return {{matrix.data(), ((matrix.shape(0) - 1) * stride) + matrix.shape(1)}, stride};
}

template <typename Float>
std::vector<BagRows<Float>> RowsOfEach(const std::vector<Matrix<Float>>& matrices) {
  std::vector<BagRows<Float>> rows(matrices.size());
  std::ranges::transform(matrices, rows.begin(), RowsOf<Float>);
  return rows;
}

std::vector<Feature> FeaturesOf(const std::vector<GivenFeature>& given) {
  std::vector<Feature> features;
  features.reserve(given.size());
  for (const auto& [table, ids, padding] : given) features.push_back({table, SpanOf(ids), padding});
  return features;
}

void Construct(LookupHandle* self, const NodeHandle& node, const std::vector<Sparse*>& handles,
               const std::vector<GivenFeature>& given, bool pulls) {
  std::vector<SparseTable> tables;
  tables.reserve(handles.size());
  for (const Sparse* handle : handles) tables.push_back(handle->table);
  const std::vector<Feature> features = FeaturesOf(given);
  const auto begin = [&](Node& own) {
    return pulls ? Lookup::Start(own, tables, features) : Lookup::Merge(own, tables, features);
  };
  new (self) LookupHandle{node, node.Call(begin).value()};
}

LookupHandle OfReader(const Reader& reader, const std::vector<ReaderTable>& tables,
                      const std::vector<GivenFeature>& given) {
  const std::vector<Feature> features = FeaturesOf(given);
  return {{}, WithoutGil([&] { return Lookup::Merge(reader, tables, features); }).value()};
}

template <typename T>
std::span<T> SpanIfAny(const std::optional<Array<T>>& array) {
  return array ? SpanOf(*array) : std::span<T>();
}

void Pool(LookupHandle& self, const std::vector<GivenBags>& given,
          const std::vector<Matrix<float>>& out) {
  const std::vector<BagRows<float>> rows = RowsOfEach(out);
  std::vector<Bags> bags;
  bags.reserve(given.size());
  for (const auto& [count, offsets, mean, weights] : given) {
    bags.push_back(
        {count, SpanIfAny(offsets), mean ? Pooling::kMean : Pooling::kSum, SpanIfAny(weights)});
  }
  OrThrow(self.Call([&] { return self.lookup.Pool(bags, rows); }));
}

}  // namespace

void BindLookup(nb::module_& module) {
  nb::class_<LookupHandle>(module, "Lookup")
      .def("__init__", Construct)
      .def_static("of_reader", OfReader)
      .def("pull", [](LookupHandle& self) { self.Call([&] { self.lookup.Pull(); }); })
      .def("pool", Pool)
      .def("keys",
           [](const LookupHandle& self, size_t table) {
             const SparseTable::Keys keys = self.lookup.keys(table);
             return nb::bytearray(keys.data(), keys.size_bytes());
           })
      .def("counts",
           [](const LookupHandle& self, size_t table) {
             const std::vector<uint32_t> counts = self.lookup.Counts(table);
             return nb::bytearray(counts.data(), std::span(counts).size_bytes());
           })
      .def("reduce",
           [](const LookupHandle& self, size_t table,
              const std::vector<Matrix<const float>>& gradients, const Output& out) {
             const auto rows = RowsOfEach(gradients);
             OrThrow(WithoutGil([&] { return self.lookup.Reduce(table, rows, SpanOf(out)); }));
           })
      .def("reduce_to_weights", [](const LookupHandle& self, size_t feature,
                                   const Matrix<const float>& gradient, const Output& out) {
        const auto rows = RowsOf(gradient);
        OrThrow(
            WithoutGil([&] { return self.lookup.ReduceToWeights(feature, rows, SpanOf(out)); }));
      });
}

}  // namespace gradwire::python
