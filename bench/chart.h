#pragma once

#include <string>
#include <vector>

#include "bench/links.h"
#include "bench/plan.h"

namespace gradwire::bench {

// An SVG document, with a panel for any links and one for each comparison: bars, or lines if it has
// three sizes or more. It paints its own background, which follows the reader's colour scheme.
std::string Chart(const std::vector<Link>& links, const std::vector<Comparison>& comparisons);

}  // namespace gradwire::bench
