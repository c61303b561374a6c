// Reads the dataclasses of gradwire/_options.py.
#pragma once

#include "gradwire/table_options.h"
#include "interpreter.h"

namespace gradwire::python {

SparseOptions ToSparseOptions(const nb::dict& options);
DenseOptions ToDenseOptions(const nb::dict& options);

}  // namespace gradwire::python
