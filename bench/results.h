// What the repeats of a comparison come to, and the words for its series.
#pragma once

#include <string>
#include <vector>

#include "bench/plan.h"

namespace gradwire::bench {

// Each repeat's value.
std::vector<double> Samples(const Series& series);

// The medians of its figures, and the ratios of its value to those series of `all` that differ from
// it in one way: each baseline, one copy, no encryption, and the fewest rows.
Figures Summarize(const Series& series, const Comparison& all);

// Such as "64 B" or "4.19M rows".
std::string SizeLabel(const Trial& trial);
// What is not the default, such as "2 workers, encrypted, Zipf 1.1". May be empty.
std::string VariantLabel(const Trial& trial);

}  // namespace gradwire::bench
