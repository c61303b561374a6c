// The parts of gradwire._core. The package in gradwire/ checks and converts what users pass, so the
// bound functions take only arrays of the exact type and layout.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "process.h"

namespace gradwire::python {

void BindNode(nb::class_<NodeHandle>& node);
void BindMessages(nb::module_& module, nb::class_<NodeHandle>& node);
void BindTables(nb::module_& module);
void BindReader(nb::module_& module);
void BindLookup(nb::module_& module);

// Throws unless `name` is "scheduler", "server" or "worker".
Role ToRole(std::string_view name);
nb::list ToList(const std::vector<Buffer>& buffers);
nb::dict ToDict(const StateParts& parts);
// A path is bytes, since it need not be UTF-8.
inline std::string ToPath(const nb::bytes& path) { return {path.c_str(), path.size()}; }
inline nb::bytes FromPath(const std::string& path) { return nb::bytes(path.data(), path.size()); }

}  // namespace gradwire::python
