// Reads the dataclasses of gradwire/_options.py.
#pragma once

#include "gradwire/table_options.h"
#include "interpreter.h"

namespace gradwire::python {

SparseOptions ToSparseOptions(const nb::dict& options);
DenseOptions ToDenseOptions(const nb::dict& options);

// `optimizer` is one of the package's.
Tuning ToTuning(nb::handle optimizer, uint64_t adam_steps);
// The optimizer's numeric fields by name, and adam_steps.
nb::tuple DescribeTuning(const Tuning& tuning);

}  // namespace gradwire::python
