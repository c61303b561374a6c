// Long tests: GRADWIRE_LONG_TESTS=1 build/tests/store_test --gtest_filter='TableAtScale.*'
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iostream>
#include <numeric>

#include "base/hash.h"
#include "store/floats.h"
#include "store/helpers.h"

namespace gradwire::store {
namespace {

class TableAtScale : public testing::Test {
 protected:
  void SetUp() override {
    const char* wanted = std::getenv("GRADWIRE_LONG_TESTS");  // NOLINT(concurrency-mt-unsafe)
    if (wanted == nullptr || std::string_view(wanted) != "1")
      GTEST_SKIP() << "set GRADWIRE_LONG_TESTS=1";
  }

  template <typename Work>
  static double Seconds(Work work) {
    const auto start = std::chrono::steady_clock::now();
    work();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }

  static double ResidentBytes() {
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * static_cast<double>(::sysconf(_SC_PAGESIZE));
  }

  static std::vector<std::unique_ptr<Shard>> NewShards(uint32_t partitions) {
    const Spec spec = Spec::Sparse("t", {.dim = kDim, .optimizer = Sgd{.lr = 1}});
    const auto pool = NewPagePool();
    std::vector<std::unique_ptr<Shard>> shards(partitions);
    for (auto& shard : shards) shard = Shard::Create(spec, partitions, {}, pool).value();
    return shards;
  }

  static std::vector<KeyList> Split(const KeyList& keys, uint32_t partitions) {
    std::vector<KeyList> parts(partitions);
    for (const uint64_t key : keys) parts[PartitionOfKey(key, partitions)].push_back(key);
    return parts;
  }

  static void Push(Shard& shard, const KeyList& keys, const Floats& gradients) {
    ASSERT_TRUE(shard.Push(keys, {gradients.data(), keys.size() * kDim}, 0).ok());
  }

  static constexpr uint32_t kDim = 16;
  static constexpr size_t kKeys = 4096;
};

TEST_F(TableAtScale, FiftyMillionRowsCostAtMost24BytesMoreEach) {
  const Floats ones(kKeys * kDim, 1);
  for (const uint32_t partitions : {1, 64}) {
    const double before = ResidentBytes();
    const auto shards = NewShards(partitions);
    KeyList keys(kKeys);
    double longest = 0;
    double most_bytes = 0;
    double bytes = 0;
    for (uint64_t rows = kKeys; rows < 50'000'000 + kKeys; rows += kKeys) {
      std::iota(keys.begin(), keys.end(), rows);
      const auto parts = Split(keys, partitions);
      longest = std::max(longest, Seconds([&] {
                           for (uint32_t p = 0; p < partitions; ++p)
                             Push(*shards[p], parts[p], ones);
                         }));
      bytes = ((ResidentBytes() - before) / static_cast<double>(rows)) - (kDim * sizeof(float));
      if (rows > 10'000'000) most_bytes = std::max(most_bytes, bytes);
    }
    EXPECT_LE(most_bytes, 24);
    std::cout << partitions << " partitions: " << bytes << " bytes a row beyond values, at most "
              << most_bytes << " from 10 million rows on; longest push " << longest * 1e3
              << " ms; snapshot " << Seconds([&] { shards[0]->TakeSnapshot(); }) * 1e3 << " ms\n";
  }
}

TEST_F(TableAtScale, SparsePullThenPush) {
  constexpr uint32_t kPartitions = 64;
  constexpr uint64_t kRows = 1 << 22;
  constexpr size_t kSteps = 4000;
  const auto shards = NewShards(kPartitions);
  const Floats ones(kKeys * kDim, 1);
  for (uint64_t i = 0; i < kRows; ++i)
    Push(*shards[PartitionOfKey(Mix(i), kPartitions)], {Mix(i)}, ones);

  std::mt19937_64 random(1);
  KeyList keys(kKeys);
  Floats out(ones.size());
  double seconds = 0;
  float pushes_of_first = 1;
  for (size_t step = 0; step < kSteps; ++step) {
    for (uint64_t& key : keys) key = Mix(random() % kRows);
    pushes_of_first += static_cast<float>(std::ranges::count(keys, Mix(0)));
    const auto parts = Split(keys, kPartitions);
    seconds += Seconds([&] {
      for (uint32_t p = 0; p < kPartitions; ++p) shards[p]->Pull(parts[p], out);
      for (uint32_t p = 0; p < kPartitions; ++p) Push(*shards[p], parts[p], ones);
    });
  }
  EXPECT_EQ(Pulled(*shards[PartitionOfKey(Mix(0), kPartitions)], {Mix(0)}),
            Floats(kDim, -pushes_of_first));
  std::cout << kSteps * kKeys / seconds / 1e6 << " million rows/s\n";
}

TEST_F(TableAtScale, DenseCheckThenSum) {
  constexpr int kRounds = 20;
  const Spec spec = Spec::Dense("w", {.size = 1 << 24});
  const auto shard = NewShard(spec);
  const Floats ones(spec.options.dim, 1);
  double checking = 0;
  double adding = 0;
  for (uint64_t i = 0; i < kRounds * spec.chunks(); ++i) {
    checking += Seconds([&] { EXPECT_EQ(FindNonFinite(ones), std::nullopt); });
    adding += Seconds([&] { EXPECT_TRUE(shard->Push(KeyList{i % spec.chunks()}, ones, 0).ok()); });
  }
  EXPECT_EQ(Pulled(*shard, {0}), Floats(ones.size(), kRounds));
  const double gigabytes = static_cast<double>(kRounds * spec.dense_size * sizeof(float)) / 1e9;
  std::cout << "check " << gigabytes / checking << " GB/s, add " << gigabytes / adding << " GB/s\n";
}

}  // namespace
}  // namespace gradwire::store
