// Tables and arrays, as the binding's calls take them.
#pragma once

#include <nanobind/ndarray.h>

#include <span>

#include "future.h"
#include "gradwire/table.h"

namespace gradwire::python {

template <typename T>
using Array = nb::ndarray<T, nb::c_contig, nb::device::cpu>;
using KeyArray = Array<const uint64_t>;
using Input = Array<const float>;
using Output = Array<float>;

template <typename T>
std::span<T> SpanOf(const Array<T>& array) {
  return {array.data(), array.size()};
}

// Gives a scan's pages to a Python function, from a call that has released the GIL.
struct PageVisitor {
  void operator()(std::span<const uint64_t> keys, std::span<const float> values) const {
    const Relocked locked;
    CallPython(visit, nb::make_tuple(nb::bytearray(keys.data(), keys.size_bytes()),
                                     nb::bytearray(values.data(), values.size_bytes())));
  }

  nb::handle visit;
};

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

}  // namespace gradwire::python
