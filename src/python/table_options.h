// Reads the dataclasses of gradwire/_options.py.
#pragma once

#include "gradwire/table_options.h"
#include "interpreter.h"

namespace gradwire::python {

SparseOptions ToSparseOptions(const nb::dict& options);
DenseOptions ToDenseOptions(const nb::dict& options);

// `optimizer` is an instance of a subclass of gradwire.Optimizer.
Tuning ToTuning(nb::handle optimizer, uint64_t adam_steps);
// Returns a pair: a dict of the optimizer's numeric fields, and adam_steps.
nb::tuple DescribeTuning(const Tuning& tuning);

}  // namespace gradwire::python
