#include <gtest/gtest.h>

#include <filesystem>

#include "base/disk.h"
#include "fuzz/target.h"

namespace gradwire::fuzz {
namespace {

constexpr const char* kKeptInputs = GRADWIRE_SOURCE_DIR "/tests/fuzz/inputs/";

// A seed that is refused would keep the fuzzer from getting past the first checks.
TEST(FuzzTargets, AcceptTheirSeeds) {
  for (const auto& [name, target] : Target::All()) {
    const Inputs seeds = target.seeds();
    EXPECT_FALSE(seeds.empty()) << name;
    for (size_t i = 0; i < seeds.size(); ++i) {
      EXPECT_TRUE(target.run(seeds[i])) << "seed " << i << " of " << name;
    }
  }
}

TEST(FuzzTargets, SurviveTheKeptInputs) {
  const auto disk = NewSystemDisk();
  for (const auto& folder : std::filesystem::directory_iterator(kKeptInputs)) {
    const Target::Options& target = Target::All().at(folder.path().filename());
    for (const auto& file : std::filesystem::directory_iterator(folder)) {
      EXPECT_NO_THROW(target.run(ReadFile(*disk, file.path(), SIZE_MAX).value())) << file.path();
    }
  }
}

}  // namespace
}  // namespace gradwire::fuzz
