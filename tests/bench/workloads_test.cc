#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>
#include <unordered_map>

#include "bench/row_chooser.h"
#include "bench/timing.h"
#include "bench/workload.h"

namespace gradwire::bench {
namespace {

// A system with no network. A faulty one repeats its first echo, and loses its second push.
class FakeClient final : public Client {
 public:
  explicit FakeClient(bool faulty) : faulty_(faulty) {}

  void StartEcho(const Buffer& payload) override { echoes_.push_back(payload); }
  std::span<const std::byte> FinishEcho() override {
    if (!faulty_ || reply_.empty()) reply_ = echoes_.front();
    echoes_.pop_front();
    return reply_.bytes();
  }

  void PushDense(const Buffer& values) override {
    dense_.resize(values.as<float>().size());
    if (Loses()) return;
    std::ranges::transform(dense_, values.as<float>(), dense_.begin(), std::plus());
  }
  void PullDense(std::span<float> out) override { std::ranges::copy(dense_, out.begin()); }

  void PushRows(std::span<const uint64_t> keys, std::span<const float> gradients) override {
    if (Loses()) return;
    for (size_t i = 0; i < gradients.size(); ++i) {
      rows_[keys[i / kRowFloats]][i % kRowFloats] -= kSgdRate * gradients[i];
    }
  }
  void PullRows(std::span<const uint64_t> keys, std::span<float> out) override {
    for (size_t i = 0; i < keys.size(); ++i)
      std::ranges::copy(rows_[keys[i]], &out[i * kRowFloats]);
  }

 private:
  bool Loses() { return faulty_ && ++pushes_ == 2; }

  bool faulty_;
  int pushes_ = 0;
  std::deque<Buffer> echoes_;
  Buffer reply_;
  std::vector<float> dense_;
  std::unordered_map<uint64_t, std::array<float, kRowFloats>> rows_;
};

TEST(WorkloadsTest, EachNoticesWrongData) {
  for (const double zipf : {0.0, 1.2}) {
    const Trial trial{.size = 1000, .zipf = zipf};
    for (const Workload& workload : TransferWorkloads()) {
      FakeClient sound(false);
      const Measurement measure = workload.prepare(sound, trial);
      EXPECT_GT(measure().at("value"), 0) << workload.name;
      EXPECT_GT(measure().at("value"), 0) << workload.name << ", again";
      FakeClient faulty(true);
      EXPECT_THROW(workload.prepare(faulty, trial)(), std::runtime_error) << workload.name;
    }
  }
}

TEST(TimingTest, QuantilesInterpolate) {
  EXPECT_EQ(Quantile({7}, 0.99), 7);
  EXPECT_EQ(Quantile({9, 1, 4}, 0.5), 4);
  EXPECT_EQ(Quantile({9, 1, 4, 2}, 0.5), 3);
}

TEST(TimingTest, ALongTrialKeepsABoundedEvenSample) {
  constexpr size_t kRounds = Times::kMostKept + 10;
  Times times;
  for (size_t round = 0; round < kRounds; ++round) times.Add(static_cast<double>(round));
  EXPECT_EQ(times.count, kRounds);
  ASSERT_EQ(times.kept.size(), kRounds / 2);
  EXPECT_EQ(times.kept[1], 2);
  EXPECT_EQ(times.kept.back(), kRounds - 2);
}

TEST(RowChooserTest, FollowsZipfsLaw) {
  constexpr size_t kRows = 10;
  constexpr int kDraws = 40000;
  for (const double exponent : {0.0, 0.5, 1.0, 3.0}) {
    const RowChooser choose(kRows, exponent);
    std::vector<int> counts(kRows);
    for (int draw = 0; draw < kDraws; ++draw) ++counts.at(choose(draw));
    double total = 0;
    for (size_t rank = 1; rank <= kRows; ++rank) total += std::pow(rank, -exponent);
    for (size_t rank = 1; rank <= kRows; ++rank) {
      const double expected = kDraws * std::pow(rank, -exponent) / total;
      EXPECT_NEAR(counts[choose.RowOfRank(rank - 1)], expected, 4 * std::sqrt(expected))
          << "rank " << rank << " at " << exponent;
    }
  }
}

}  // namespace
}  // namespace gradwire::bench
