#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "gradwire/status.h"
#include "train/click_log.h"
#include "train/factorization_machine.h"
#include "train/metrics.h"
#include "train/shuffle.h"

namespace gradwire::train {
namespace {

class ListStream final : public ExampleStream {
 public:
  explicit ListStream(std::vector<Example> examples) : examples_(std::move(examples)) {}
  bool Next(Example& example) override {
    if (next_ == examples_.size()) return false;
    example = examples_[next_++];
    return true;
  }

 private:
  std::vector<Example> examples_;
  size_t next_ = 0;
};

Batch SmallBatch() {
  ListStream stream({{true, {{0, 1}, {9, -2}, {UINT64_MAX, 0.5}}}, {false, {}}, {false, {{9, 3}}}});
  Batch batch;
  batch.Fill(stream, 8);
  return batch;
}

Parameters SmallModel() {
  return {.rank = 2,
          .bias = 0.25,
          .weights = {0.5, -0.25, 1},
          .factors = {0.5, -1, 0.25, 0.75, -0.5, 1}};
}

TEST(BatchTest, ListsEachKeyOnce) {
  const Batch batch = SmallBatch();
  ASSERT_EQ(batch.size(), 3);
  EXPECT_EQ(std::vector(batch.keys().begin(), batch.keys().end()),
            (std::vector<uint64_t>{0, 9, UINT64_MAX}));
  EXPECT_TRUE(batch.entries(1).empty());
  EXPECT_EQ(batch.entries(2)[0].key, 1);
}

TEST(FactorizationMachineTest, LogitsAreTheSumOverPairs) {
  const double linear = 0.25 + 0.5 + 0.5 + 0.5;
  const double pairs = (0.125 - 0.75) * -2 + (-0.25 - 1) * 0.5 + (-0.125 + 0.75) * -1;
  EXPECT_THAT(Logits(SmallBatch(), SmallModel()), testing::ElementsAre(linear + pairs, 0.25, -0.5));
}

TEST(FactorizationMachineTest, GradientMatchesFiniteDifferences) {
  constexpr float kPenalty = 0.1F;
  const Batch batch = SmallBatch();
  Parameters model = SmallModel();
  const auto loss = [&] {
    std::vector<Prediction> predictions;
    double squares = 0;
    for (float logit : Logits(batch, model)) {
      for (const auto [key, value] : batch.entries(predictions.size())) {
        squares += std::pow(model.factors[2 * key], 2) + std::pow(model.factors[2 * key + 1], 2);
      }
      predictions.push_back({logit, batch.positive(predictions.size())});
    }
    return Score(predictions).logloss + kPenalty / 2 * squares / 3;
  };
  const auto slope = [&](float& parameter) {
    constexpr float kStep = 1.0F / 256;
    parameter += kStep;
    const double above = loss();
    parameter -= 2 * kStep;
    const double below = loss();
    parameter += kStep;
    return (above - below) / (2 * kStep);
  };

  const Parameters gradient = Gradient(batch, model, kPenalty);
  EXPECT_NEAR(gradient.bias, slope(model.bias), 1e-4);
  for (size_t i = 0; i < 3; ++i) EXPECT_NEAR(gradient.weights[i], slope(model.weights[i]), 1e-4);
  for (size_t i = 0; i < 6; ++i) EXPECT_NEAR(gradient.factors[i], slope(model.factors[i]), 1e-4);
}

TEST(MetricsTest, CountsTiesAsHalf) {
  const Metrics metrics = Score({{2, true}, {0, true}, {0, false}, {-1000, false}});
  EXPECT_EQ(metrics.accuracy, 0.75);
  EXPECT_EQ(metrics.auc, 3.5 / 4);
  EXPECT_NEAR(metrics.logloss, (std::log1p(std::exp(-2)) + 2 * std::log(2)) / 4, 1e-12);
}

TEST(MetricsTest, HandlesExtremes) {
  const Metrics metrics = Score({{-1000, true}});
  EXPECT_EQ(metrics.auc, std::nullopt);
  EXPECT_EQ(metrics.logloss, 1000);
  EXPECT_THROW(Score({{NAN, true}}), Error);
}

TEST(ShuffleTest, IsASeededPermutationPastItsWindow) {
  std::vector<Example> examples;
  std::vector<uint64_t> in_order;
  for (uint64_t i = 0; i < 40'000; ++i) {
    examples.push_back({true, {{i, 1}}});
    in_order.push_back(i);
  }
  const auto shuffle = [&](uint64_t seed) {
    ShuffledStream stream(std::make_unique<ListStream>(examples), Random({seed}));
    std::vector<uint64_t> order;
    for (Example example; stream.Next(example);) order.push_back(example.features[0].index);
    return order;
  };
  std::vector<uint64_t> order = shuffle(1);
  EXPECT_EQ(order, shuffle(1));
  EXPECT_NE(order, shuffle(2));
  std::ranges::sort(order);
  EXPECT_EQ(order, in_order);
}

TEST(ClickLogTest, SharesSplitOneLogWithZipfIds) {
  const ClickLog log(7, ClickLog::Part::kTrain, 4000);
  const auto whole = log.Read({}, 0);
  const std::array shares = {log.Read({0, 2}, 0), log.Read({1, 2}, 0)};
  std::map<uint64_t, int> counts;
  size_t rows = 0;
  for (Example example, dealt; whole->Next(example); ++rows) {
    ASSERT_TRUE(shares[rows % 2]->Next(dealt));
    ASSERT_EQ(dealt.features, example.features);
    ++counts[example.features[0].index];
  }
  EXPECT_EQ(rows, 4000);
  EXPECT_NEAR(counts[1], 4000 * (1 - std::pow(2, -0.2)) / (1 - std::pow(1e6, -0.2)), 70);
  EXPECT_GT(counts.size(), 1000);
}

}  // namespace
}  // namespace gradwire::train
