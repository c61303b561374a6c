#pragma once

#include <vector>

#include "store/spec.h"

namespace gradwire::fuzz {

// Small tables that have every kind of row, state and consistency between them. Each dense table
// has two chunks.
inline std::vector<store::Spec> SampleSpecs() {
  using store::Spec;
  std::vector<Spec> specs = {
      Spec::Sparse("sum", {.dim = 2}),
      Spec::Sparse("sync", {.dim = 2, .optimizer = Adam{}, .consistency = Sync{}}),
      Spec::Sparse("half", {.dim = 2,
                            .optimizer = RowwiseAdagrad{},
                            .init = Normal{},
                            .consistency = BoundedStaleness{},
                            .wire = WireType::kFloat16}),
      Spec::Sparse("capped", {.dim = 2,
                              .optimizer = Ftrl{},
                              .admit_after = 2,
                              .evict_idle_steps = 2,
                              .max_bytes = 4096,
                              .evict_at_cap = true}),
      Spec::Sparse("used", {.dim = 2,
                            .admit_after = 2,
                            .max_bytes = 4096,
                            .evict_by = EvictBy::kFrequency,
                            .evict_idle_time = std::chrono::milliseconds(50),
                            .storage = FloatType::kFloat16}),
      Spec::Dense("dense", {.size = 3, .optimizer = Adagrad{}, .init = Uniform{}}),
      Spec::Dense("dense sync",
                  {.size = 3, .optimizer = Sgd{.momentum = 0.9}, .consistency = Sync{}})};
  for (Spec& spec : specs) spec.options.dim = 2;
  return specs;
}

}  // namespace gradwire::fuzz
