#include <algorithm>
#include <cmath>
#include <functional>

#include "fuzz/memory_file.h"
#include "train/libsvm.h"

namespace gradwire::fuzz {
namespace {

bool RunLibsvm(std::string_view input) try {
  const MemoryFile file(input);
  const auto rows = train::LibsvmFile(file.path()).Read({}, 0);
  for (train::Example example; rows->Next(example);) {
    const auto& features = example.features;
    Expect(std::ranges::adjacent_find(features, std::greater_equal(), &train::Feature::index) ==
               features.end(),
           "the indices do not rise");
    for (const auto [index, value] : features) Expect(std::isfinite(value), index, ":", value);
  }
  return true;
} catch (const Error&) {
  return false;
}

Inputs LibsvmSeeds() {
  return {"1 0:0.5 7:2\n0\n0 18446744073709551615:-0.001\n",
          "\xEF\xBB\xBF# a\r\n+1\tqid:3 7:3e38 0:.5 7:+2E-3 # b\r\n\r\n-1.0 5:1e-60"};
}

const Target kLibsvm("libsvm", {RunLibsvm, LibsvmSeeds});

}  // namespace
}  // namespace gradwire::fuzz
