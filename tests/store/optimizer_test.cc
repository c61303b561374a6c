#include <cmath>
#include <map>
#include <numeric>

#include "store/helpers.h"
#include "store/scalar_optimizers.h"
#include "store/updater.h"

namespace gradwire::store {
namespace {

class EachOptimizer : public testing::TestWithParam<Optimizer> {};

INSTANTIATE_TEST_SUITE_P(All, EachOptimizer,
                         testing::Values(Sum{}, Assign{}, Sgd{.lr = 0.1},
                                         Sgd{.lr = 0.1, .weight_decay = 0.1},
                                         Sgd{.lr = 0.1, .momentum = 0.9, .nesterov = true},
                                         Sgd{0.1, 0.8, 0.3, 0.01}, Adagrad{},
                                         Adagrad{0.1, 0.05, 0.02, 0.5, 1e-3}, RowwiseAdagrad{},
                                         RowwiseAdagrad{0.1, 0.02, 0.5, 1e-3}, Adam{.lr = 0.1},
                                         Adam{0.1, {0.5, 0.9}, 1e-3, 0.1}, AdamW{.lr = 0.1}, Ftrl{},
                                         Ftrl{0.5, 0.2, 0.7, 0.3}),
                         [](const auto& param_info) { return std::to_string(param_info.index); });

// There are few keys, so that rows take many steps and each row takes a different number.
void CompareWithScalarRows(const Spec& spec, int calls) {
  std::mt19937_64 random(spec.options.dim);
  const auto shard = NewShard(spec);
  std::map<uint64_t, ScalarRow> model;
  for (int call = 0; call < calls; ++call) {
    if (call == calls / 2) SetLearningRate(*shard, shard->settings().learning_rate() / 2);
    KeyList keys(spec.dense() ? 1 : 1 + (random() % 4));
    Floats gradients;
    for (uint64_t& key : keys) {
      key = random() % 4;
      const Floats gradient = RandomFloats(random, spec.Width(key));
      gradients.insert(gradients.end(), gradient.begin(), gradient.end());
      model.try_emplace(key, Pulled(*shard, {key}))
          .first->second.Step(spec.options.optimizer, gradient, shard->settings().learning_rate());
    }
    ASSERT_TRUE(shard->Push(keys, gradients, call).ok());
    if (random() % 50 == 0) {
      shard->Erase({keys.data(), 1});
      model.erase(keys[0]);
    }
  }
  for (const auto& [key, row] : model) {
    EXPECT_THAT(Pulled(*shard, {key}), testing::Pointwise(testing::DoubleNear(1e-4), row.values()));
  }
}

TEST_P(EachOptimizer, AgreesWithItsScalarModel) {
  for (const uint32_t dim : {1, 16, 37}) {
    CompareWithScalarRows(Spec::Sparse("t", {dim, GetParam(), Normal{}}), 200);
  }
  if (!std::holds_alternative<RowwiseAdagrad>(GetParam())) {
    CompareWithScalarRows(Spec::Dense("w", {3500, GetParam(), Normal{}}), 20);
  }
}

TEST_P(EachOptimizer, GivesTheSameBitsOnEveryPath) {
  for (const size_t width : {2, 7, 16, 31, 100}) {
    const auto run = [&](Isa isa) {
      const auto updater = Updater::Create(GetParam(), {}, isa).value();
      std::mt19937_64 random(width);
      Floats row = RandomFloats(random, width);
      row.resize(width + updater->StateSize(width));
      for (int step = 0; step < 30; ++step) {
        const Floats gradient = RandomFloats(random, width);
        const RowRef ref{row.data(), row.data() + width, gradient.data()};
        updater->Apply({&ref, 1}, width, 0.03);
      }
      return Bits(row);
    };
    for (const Isa isa : AvailableIsas()) EXPECT_EQ(run(isa), run(Isa::kBaseline));
  }
}

// Rows of one value take a loop that is not vectorized at all.
TEST_P(EachOptimizer, AWideRowMatchesRowsOfOneToTheBit) {
  if (std::holds_alternative<RowwiseAdagrad>(GetParam())) GTEST_SKIP() << "it mixes a row's values";
  const auto wide = NewShard({.dim = 85, .optimizer = GetParam()});
  const auto narrow = NewShard({.dim = 1, .optimizer = GetParam()});
  KeyList keys(85);
  std::iota(keys.begin(), keys.end(), 0);
  std::mt19937_64 random(1);
  for (int step = 0; step < 30; ++step) {
    const Floats gradient = RandomFloats(random, keys.size());
    ASSERT_TRUE(wide->Push(KeyList{0}, gradient, step).ok());
    ASSERT_TRUE(narrow->Push(keys, gradient, step).ok());
  }
  EXPECT_EQ(Bits(Pulled(*wide, {0})), Bits(Pulled(*narrow, keys)));
}

TEST(Optimizer, KeepsOnlyTheStateThatItNeeds) {
  const auto floats = [](const Optimizer& o) {
    return Updater::Create(o, {}).value()->StateSize(16);
  };
  EXPECT_EQ(floats(Sum{}), 0);
  EXPECT_EQ(floats(Sgd{.weight_decay = 1}), 0);
  EXPECT_EQ(floats(Sgd{.momentum = 0.9}), 16);
  EXPECT_EQ(floats(Adagrad{}), 16);
  EXPECT_EQ(floats(RowwiseAdagrad{}), 1);
  EXPECT_EQ(floats(Adam{}), 33);
}

TEST(Optimizer, FtrlStandsStillAtARateOfZero) {
  const auto shard = NewShard({.optimizer = Ftrl{}, .init = Constant{2}});
  SetLearningRate(*shard, 0);
  ASSERT_TRUE(shard->Push(KeyList{1}, Floats{1}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {1}), ElementsAre(2));
}

class EachFtrl : public testing::TestWithParam<Ftrl> {};

INSTANTIATE_TEST_SUITE_P(All, EachFtrl,
                         testing::Values(Ftrl{}, Ftrl{0.5, 0.2, 0.7, 0.3}, Ftrl{0.1, 0, 0, 0},
                                         Ftrl{0.1, 0, 1, 0}),
                         [](const auto& param_info) { return std::to_string(param_info.index); });

TEST_P(EachFtrl, GoesOnFromAnyValueThatARowHas) {
  for (const Spec& spec : {Spec::Sparse("t", {3, GetParam(), Constant{2}}),
                           Spec::Dense("w", {3, GetParam(), Constant{2}})}) {
    const auto shard = NewShard(spec);
    const KeyList key = {0};
    const auto expect_kept = [&](const Floats& values) {
      ASSERT_TRUE(shard->Push(key, Floats(3), 0).ok());
      EXPECT_THAT(Pulled(*shard, key), testing::Pointwise(testing::FloatNear(1e-5), values));
    };
    expect_kept({2, 2, 2});
    ASSERT_TRUE(shard->Push(key, Floats{3, -4, 5}, 0).ok());
    ASSERT_TRUE(shard->Set(key, Floats{-1, 0, 0.5}, 0).ok());
    expect_kept({-1, 0, 0.5});
    ASSERT_TRUE(shard->Add(key, Floats{3, -1, -0.5}, 0).ok());
    expect_kept({2, -1, 0});
    SetLearningRate(*shard, 0.01);
    expect_kept({2, -1, 0});
    ASSERT_TRUE(shard->LoadValues({key, {4, -5, 6}}).ok());
    expect_kept({4, -5, 6});

    ASSERT_TRUE(shard->Push(key, Floats{1, 1, 1}, 0).ok());
    const double step = 1 / (((GetParam().beta + 1) / 0.01) + GetParam().l2);
    EXPECT_THAT(Pulled(*shard, key),
                testing::Pointwise(testing::DoubleNear(1e-5), {4 - step, -5 - step, 6 - step}));
  }
}

// Checkpoints store FTRL's z and n, so the arithmetic that gives them must not change.
TEST_P(EachFtrl, ARowThatIsOnlyPushedToHasThePapersBits) {
  const auto alpha = static_cast<float>(GetParam().lr);
  const auto beta = static_cast<float>(GetParam().beta);
  const auto l1 = static_cast<float>(GetParam().l1);
  const auto l2 = static_cast<float>(GetParam().l2);
  const auto shard = NewShard({.optimizer = GetParam()});
  std::mt19937_64 random(1);
  float w = 0;
  float z = 0;
  float n = 0;
  for (const float g : RandomFloats(random, 2000)) {
    z += g - ((std::sqrt(n + (g * g)) - std::sqrt(n)) / alpha * w);
    n += g * g;
    w = std::abs(z) <= l1 ? 0 : (std::copysign(l1, z) - z) / (((beta + std::sqrt(n)) / alpha) + l2);
    ASSERT_TRUE(shard->Push(KeyList{1}, Floats{g}, 0).ok());
    ASSERT_EQ(Bits(Pulled(*shard, {1})), Bits({w}));
  }
}

// A custom rule that moves a value by the gradient times the number of steps so far.
class Hastening final : public UpdateRule {
 public:
  explicit Hastening(size_t state_size) : state_size_(state_size) {}
  size_t StateSize(size_t /*width*/) const override { return state_size_; }
  void Update(std::span<float> values, std::span<float> state, std::span<const float> gradient,
              float lr) const override {
    values[0] -= lr * ++state[0] * gradient[0];
  }

 private:
  size_t state_size_;
};

TEST(Optimizer, RunsARegisteredRule) {
  const OptimizerRegistry registry = {
      {"hasten", [](const CustomOptimizer& o) -> Result<std::unique_ptr<UpdateRule>> {
         if (o.parameters.empty()) return Status(Code::kInvalidArgument, "give a size");
         return std::make_unique<Hastening>(o.parameters.at("size"));
       }}};
  const auto create = [&](const CustomOptimizer& custom) {
    return Shard::Create(Spec::Sparse("t", {.optimizer = custom}), 1, registry, NewPagePool());
  };
  const auto shard = create({"hasten", 0.5, {{"size", 1}}}).value();
  ASSERT_TRUE(shard->Push(KeyList{1, 2, 1}, Floats{2, 2, 2}, 0).ok());
  EXPECT_THAT(Pulled(*shard, {1, 2}), ElementsAre(-3, -1));

  EXPECT_THAT(create({"other"}).status().message(), HasSubstr("\"other\" is not registered"));
  EXPECT_THAT(create({"hasten"}).status().message(), HasSubstr("give a size"));
  EXPECT_THAT(create({"hasten", 1, {{"size", 1e9}}}).status().message(), HasSubstr("the limit is"));
}

}  // namespace
}  // namespace gradwire::store
